"""The record, kept inside each package, of what it was built from."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Self

_ROOM = 40_000  # characters for one list of files: the stamp travels as one command-line argument


def digest(value: object) -> str:
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:24]


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def condense(files: Mapping[str, str]) -> dict[str, str]:
    """A digest for each file or, where that would be too long, for each folder."""
    result = dict(files)
    depth = max((name.count("/") for name in files), default=0)
    while len(json.dumps(result)) > _ROOM:
        groups: dict[str, list[tuple[str, str]]] = {}
        for name, value in sorted(files.items()):
            groups.setdefault("/".join(name.split("/")[:depth]) or ".", []).append((name, value))
        result = {name: digest(members) for name, members in groups.items()}
        depth -= 1
    return result


@dataclass(frozen=True)
class Stamp:
    sources: Mapping[str, str]  # path: digest
    scripts: Mapping[str, str]
    recipe: Mapping[str, str]  # section: digest
    variant: Mapping[str, str]  # key: value
    against: Mapping[str, str]  # package of the same recipe: digest of its contents
    # No reason to rebuild. These tell whose package it is in a shared channel, and which build replaces it.
    variants: list[str]
    outputs: list[str]

    def dumps(self) -> str:
        return json.dumps({"schema": 1, **asdict(self)}, separators=(",", ":"), sort_keys=True)

    @classmethod
    def loads(cls, text: object) -> Self | None:
        try:
            data = json.loads(str(text))
            return cls(**{field.name: data[field.name] for field in fields(cls)})
        except (ValueError, KeyError, TypeError):
            return None

    def changes_since(self, old: "Stamp") -> list[str]:
        parts = {
            "variant changed": (old.variant, self.variant),
            "sources changed": (old.sources, self.sources),
            "build script changed": (old.scripts, self.scripts),
            "recipe changed": (old.recipe, self.recipe),
            "builds against a changed package": (old.against, self.against),
        }
        reasons = []
        for reason, (before, after) in parts.items():
            if names := sorted(name for name in {*before, *after} if before.get(name) != after.get(name)):
                reasons.append(f"{reason}: {first_few(names)}")
        return reasons
