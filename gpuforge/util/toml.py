"""Reads the TOML files that users write, with errors that name the line."""

import re
import tomllib
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from gpuforge.errors import BadInput, suggest
from gpuforge.util.text import read_text


def read_toml(path: Path, label: str) -> dict[str, Any]:
    """Return the document. Decimals stay text, so that 12.10 is not 12.1."""
    try:
        return tomllib.loads(read_text(path, label), parse_float=str)
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{label}: {error}", "Correct the TOML; text goes in straight quotes.") from None


def read_tables(
    path: Path, name: str, keys: Mapping[str, tuple[type, ...]], beside: Collection[str] = ()
) -> list[tuple[str, dict[str, Any]]]:
    """Return the [[name]] tables of a file, each with its place. `beside` are the other keys it may have."""
    document = read_toml(path, str(path))
    tables = document.pop(name, [])
    strays = [key for key in document if key not in beside]
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        strays.append(name)
    if strays and (near := get_close_matches(strays[0], beside, 1)):
        raise BadInput(f"{path}: '{strays[0]}' is not a setting", f"Did you mean {near[0]}?")
    if strays:
        others = f", or put it under one of the other settings: {', '.join(beside)}" if beside else ""
        raise BadInput(
            f"{path}: it has '{strays[0]}' out of place", f"Start each entry with [[{name}]]{others}."
        )

    placed = list(zip(_places(path, name, len(tables)), tables, strict=True))
    for where, table in placed:
        for key, value in table.items():
            if key not in keys:
                raise BadInput(f"{where}: '{key}' is not a key of [[{name}]]", suggest(key, keys))
            if not isinstance(value, keys[key]):
                kind = keys[key][0].__name__.replace("str", "string")
                raise BadInput(f"{where}: {key} is {value!r}", f"Write it as a {kind}.")
    return placed


def _places(path: Path, name: str, count: int) -> list[str]:
    lines = read_text(path, str(path)).split("\n")
    heading = re.compile(rf"\s*\[\[\s*{name}\s*\]\]")
    places = [f"{path}:{number}" for number, line in enumerate(lines, 1) if heading.match(line)]
    # Tables that are written inline have no heading to point at.
    return places if len(places) == count else [str(path)] * count
