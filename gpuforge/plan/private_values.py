"""Finds the values that a recipe takes from the environment, which stay out of its packages' metadata."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import yaml

from gpuforge.builders.environment import HOST_SETTINGS
from gpuforge.builders.package_tests import template_for
from gpuforge.util.secrets import MASK

_EXPRESSION = re.compile(r"(?s)\{\{.*?\}\}|\{%.*?%\}")
_SHORTEST = 4  # a shorter value may stand in any text by chance


@dataclass(frozen=True)
class PrivateValues:
    values: Mapping[str, str]  # each value, with the text that takes its place
    keys: frozenset[str]  # those in `context` and in scripts' `env` that are computed from the environment
    public: str  # what the package shows in any case

    def hide(self, text: str) -> str:
        """Return the text with none of the values in it."""
        if not self.values:
            return text
        longest_first = sorted(self.values, key=len, reverse=True)
        return re.sub("|".join(map(re.escape, longest_first)), lambda found: self.values[found[0]], text)

    def extended(self, rendered: object, index: str) -> "PrivateValues":
        """Add what the rendered recipe has computed from the values, and drop those that index.json needs."""
        public = self.public + index
        computed = {value: MASK for key, value in settings_in(rendered) if key in self.keys}
        return PrivateValues(_private(computed | dict(self.values), public), self.keys, public)


def find_private_values(recipe: str, variant: str) -> PrivateValues:
    """Return what the recipe and its variant read from the environment. Both are given as written."""
    words = _words_in_templates(recipe) | _words_in_templates(variant)
    names = sorted(words.intersection(os.environ).difference(HOST_SETTINGS))
    values = {os.environ[name]: template_for(name) for name in names}
    return PrivateValues(_private(values, recipe + variant), _computed_keys(recipe), recipe + variant)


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
    return {value: mask for value, mask in values.items() if len(value) >= _SHORTEST and value not in public}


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
