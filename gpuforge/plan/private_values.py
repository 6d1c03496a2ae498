"""Finds the values that a recipe takes from the environment, which stay out of its packages' metadata."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import yaml

from gpuforge.builders.environment import HOST_SETTINGS
from gpuforge.builders.package_tests import template_for
from gpuforge.util.secrets import MASK

_EXPRESSION = re.compile(r"(?s)\{\{.*?\}\}|\{%.*?%\}")
_COMPUTED_NAME = re.compile(r"""\benv(iron)?\s*(\.\s*\w+\s*\(|\[)(?!\s*["']\w+["']\s*[,)\]])""")
_MIN_LENGTH = 4  # a shorter text may occur in any other by chance


@dataclass(frozen=True)
class PrivateValues:
    """The values that a recipe has read from the environment, and the means to hide them in a text."""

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

        def replacement(match: re.Match[str]) -> str:
            variable = self.values[match[0]]
            return reference(variable) if variable else MASK

        longest_first = sorted(self.values, key=len, reverse=True)
        text = re.sub("|".join(map(re.escape, longest_first)), replacement, text)
        return re.sub(r"\S+", lambda match: MASK if self._has_fragment(match[0]) else match[0], text)

    def extended(self, rendered: object, public: str) -> "PrivateValues":
        """Return these values and those that the rendered recipe has computed, less any in `public`."""
        public += self.public
        keys = self.keys.difference(HOST_SETTINGS)
        computed = {value: "" for key, value in _settings_in(rendered) if key in keys}
        return PrivateValues(_not_public(computed | dict(self.values), public), self.keys, public)

    def _has_fragment(self, text: str) -> bool:
        """Return whether a word of the text that is not public shares a fragment with a private value."""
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
    if _COMPUTED_NAME.search(text):  # such as env.get("MY_" ~ name), which may be any variable with that part
        pieces = tuple(re.findall(r"\b[A-Z_][A-Z0-9_]+\b", text))
        names |= {name for name in os.environ if name.startswith(pieces) or name.endswith(pieces)}
    variables = sorted(names.intersection(os.environ).difference(HOST_SETTINGS))
    values = {os.environ[name].strip(): name for name in variables}
    return PrivateValues(_not_public(values, text), _computed_keys(recipe), text)


def _fragments_of(text: str) -> set[str]:
    """Return every run of `_MIN_LENGTH` characters in the text, in lower case."""
    return {text[start : start + _MIN_LENGTH].lower() for start in range(len(text) - _MIN_LENGTH + 1)}


def _settings_in(tree: object) -> Iterator[tuple[str, str]]:
    """Yield the keys and values of a recipe's `context`, and of its scripts' `env`."""
    if isinstance(tree, list):
        for item in tree:
            yield from _settings_in(item)
    elif isinstance(tree, dict):
        for key, value in tree.items():
            if key in ("context", "env") and isinstance(value, dict):
                for name, entry in value.items():
                    for item in entry if isinstance(entry, list) else [entry]:
                        yield name, str(item)
            else:
                yield from _settings_in(value)


def _not_public(values: Mapping[str, str], public: str) -> dict[str, str]:
    """Return the values that are long enough to search for, and that the public text does not show anyway."""
    return {
        value: name for value, name in values.items() if len(value) >= _MIN_LENGTH and value not in public
    }


@lru_cache(maxsize=8)
def _computed_keys(recipe: str) -> frozenset[str]:
    """Return the keys of `context` and `env` whose templates read the environment, or another such key."""
    try:
        settings = list(_settings_in(yaml.load(recipe, yaml.CBaseLoader)))
    except yaml.YAMLError:  # a meta.yaml is no YAML until it is rendered, and has no such keys
        return frozenset()
    keys: set[str] = set()
    while new := {key for key, text in settings if _words_in_templates(text) & {"env", *keys}} - keys:
        keys |= new
    return frozenset(keys)


@lru_cache(maxsize=1024)
def _words_in_templates(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", " ".join(_EXPRESSION.findall(text))))
