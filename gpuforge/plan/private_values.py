"""Finds the values that a recipe takes from the environment, which stay out of its packages' metadata."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import yaml

from gpuforge.builders.environment import HOST_SETTINGS
from gpuforge.builders.package_tests import template_for
from gpuforge.util.secrets import MASK

_EXPRESSION = re.compile(r"(?s)\{\{.*?\}\}|\{%.*?%\}")
_COMPUTED_NAME = re.compile(r"""\benv(iron)?\s*(\.\s*\w+\s*\(|\[)(?!\s*["']\w+["']\s*[,)\]])""")
_SHORTEST = 4  # a shorter text may stand in any other by chance


@dataclass(frozen=True)
class PrivateValues:
    values: Mapping[str, str]  # each value, with its variable's name, or with none if the recipe computed it
    keys: frozenset[str]  # those in `context` and in scripts' `env` that are computed from the environment
    public: str  # what the package shows in any case

    def hide(self, text: str, reference: Callable[[str], str] = template_for) -> str:
        """Return the text with a reference in each value's place, and a mask over what is left of any.

        A recipe may cut a value up or change its case, and a builder may encode it. So a word that stands
        nowhere in public is masked if it shares a few letters with a value.
        """
        if not self.values:
            return text

        def replacement(found: re.Match[str]) -> str:
            return reference(self.values[found[0]]) if self.values[found[0]] else MASK

        text = re.sub("|".join(map(re.escape, sorted(self.values, key=len, reverse=True))), replacement, text)
        return re.sub(r"\S+", lambda found: MASK if self._has_fragment(found[0]) else found[0], text)

    def extended(self, rendered: object, public: str) -> "PrivateValues":
        """Add what the rendered recipe has computed from the values, and drop those that are `public` too."""
        public += self.public
        computed = {value: "" for key, value in settings_in(rendered) if key in self.keys - {*HOST_SETTINGS}}
        return PrivateValues(_private(computed | dict(self.values), public), self.keys, public)

    def _has_fragment(self, text: str) -> bool:
        words = set(re.findall(r"\w+", text)) - self._public_words
        return any(not self._fragments.isdisjoint(_fragments_of(word)) for word in words)

    @cached_property
    def _public_words(self) -> set[str]:
        return {*re.findall(r"\w+", self.public), *self.values.values()}

    @cached_property
    def _fragments(self) -> set[str]:
        return {fragment for value in self.values for fragment in _fragments_of(value)}


def find_private_values(recipe: str, variant: str) -> PrivateValues:
    """Return what the recipe and its variant read from the environment. Both are given as written."""
    text = recipe + variant
    names = set(_words_in_templates(recipe) | _words_in_templates(variant))
    if _COMPUTED_NAME.search(text):
        pieces = tuple(re.findall(r"\b[A-Z_][A-Z0-9_]+\b", text))
        names |= {name for name in os.environ if name.startswith(pieces) or name.endswith(pieces)}
    values = {
        os.environ[name].strip(): name for name in sorted(names.intersection(os.environ) - {*HOST_SETTINGS})
    }
    return PrivateValues(_private(values, text), _computed_keys(recipe), text)


def _fragments_of(text: str) -> set[str]:
    return {text[start : start + _SHORTEST].lower() for start in range(len(text) - _SHORTEST + 1)}


def settings_in(tree: object) -> Iterator[tuple[str, str]]:
    """Yield the keys and values of a recipe's `context`, and of its scripts' `env`."""
    if isinstance(tree, list):
        for item in tree:
            yield from settings_in(item)
    elif isinstance(tree, dict):
        for key, value in tree.items():
            if key in ("context", "env") and isinstance(value, dict):
                yield from ((name, text) for name, entry in value.items() for text in _texts(entry))
            else:
                yield from settings_in(value)


def _texts(value: object) -> Iterable[str]:
    return map(str, value if isinstance(value, list) else [value])


def _private(values: Mapping[str, str], public: str) -> dict[str, str]:
    return {value: name for value, name in values.items() if len(value) >= _SHORTEST and value not in public}


@lru_cache(maxsize=8)
def _computed_keys(recipe: str) -> frozenset[str]:
    try:
        settings = list(settings_in(yaml.load(recipe, yaml.CBaseLoader)))
    except yaml.YAMLError:  # a meta.yaml is no YAML until it is rendered, and has no such keys
        return frozenset()
    keys: set[str] = set()
    while found := {key for key, text in settings if _words_in_templates(text) & {"env", *keys}} - keys:
        keys |= found
    return frozenset(keys)


@lru_cache(maxsize=1024)
def _words_in_templates(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", " ".join(_EXPRESSION.findall(text))))
