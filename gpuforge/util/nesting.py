"""Limits on how deep a YAML, TOML or JSON document may be, and on what YAML's aliases may expand to."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import yaml

from gpuforge.errors import BadInput

MAX_DEPTH = 100
MAX_YAML_VALUES = 100_000
_VALUE_LENGTH = 100  # a longer text counts as several values
_JINJA = re.compile(r"\{%(?:[^%]|%(?!\})){0,2000}+%\}|\{#[^\n#]*#\}|(?P<value>\{\{[^{}\n]*\}\})")


def too_deep(where: str) -> BadInput:
    """Return the error for a document that is nested over the limit."""
    return BadInput(
        f"{where}: it is nested over the limit of {MAX_DEPTH} levels", "Write it with fewer levels."
    )


def is_too_deep(document: object) -> bool:
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(MAX_DEPTH):
        groups = (parent.values() if isinstance(parent, dict) else parent for parent in level)
        level = [child for group in groups for child in group if isinstance(child, dict | list)]
    return bool(level)


def load_json(data: str | bytes) -> Any:
    """Return the document. One that is nested too deeply raises ValueError, as a malformed one does."""
    with suppress(RecursionError):
        if not is_too_deep(document := json.loads(data)):
            return document
    raise ValueError(f"its JSON is nested over the limit of {MAX_DEPTH} levels")


@dataclass
class _Size:
    """How many values a YAML node holds with its aliases expanded, and how deep it is."""

    values: int = 1
    depth: int = 0


@dataclass
class _OpenCollection:
    """A YAML list or mapping whose end has not been read yet."""

    anchor: str | None
    values_before: int
    depth: int = 1


def check_yaml(text: str, label: str) -> None:
    """Refuse YAML that is past the limits once its aliases are written out. It may be a Jinja template.

    This reads the parser's events, which takes no recursion. A syntax error is left to the file's reader.
    """
    plain = _JINJA.sub(lambda match: "x" if match["value"] else "\n" * match[0].count("\n"), text)
    anchors: dict[str | None, _Size] = {}
    parents: list[_OpenCollection] = []
    total = 0
    with suppress(yaml.YAMLError):
        for event in _events(plain, label):
            where = f"{label}:{event.start_mark.line + 1}"
            if isinstance(event, yaml.CollectionStartEvent):
                parents.append(_OpenCollection(event.anchor, total))
                anchors[event.anchor] = _Size(depth=MAX_DEPTH)  # an alias within it would never end
                size = _Size()
            elif isinstance(event, yaml.CollectionEndEvent):
                closed = parents.pop()
                anchors[closed.anchor] = _Size(total - closed.values_before, closed.depth)
                size = _Size(0, closed.depth)
            elif isinstance(event, yaml.ScalarEvent):
                size = anchors[event.anchor] = _Size(1 + len(event.value) // _VALUE_LENGTH)
            elif isinstance(event, yaml.AliasEvent):
                size = anchors.get(event.anchor, _Size())
            else:
                continue
            total += size.values
            if parents:
                parents[-1].depth = max(parents[-1].depth, size.depth + 1)
            if len(parents) + size.depth > MAX_DEPTH:
                raise too_deep(where)
            if total > MAX_YAML_VALUES:
                raise BadInput(
                    f"{where}: with aliases expanded, it is over the limit of {MAX_YAML_VALUES:,} values",
                    "Use fewer values, or fewer aliases.",
                )


def _events(text: str, label: str) -> Iterator[Any]:
    """Yield the parser's events. A newer libyaml has a limit of its own, and reads ahead."""
    try:
        yield from yaml.parse(text, yaml.CBaseLoader)
    except yaml.MarkedYAMLError as error:
        if error.problem_mark and "nesting depth" in str(error.problem):
            raise too_deep(f"{label}:{error.problem_mark.line + 1}") from None
        raise
