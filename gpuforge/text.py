"""Reading the text that users write, however their editor saved it."""

import codecs
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpuforge.errors import BadInput, suggest


def read_text(path: Path, label: str, errors: str = "strict") -> str:
    """The file's text, with no byte-order mark and with Unix line ends."""
    try:
        data = path.read_bytes()
        text = data.decode(
            "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig", errors
        )
    except OSError as error:
        raise BadInput(f"{label}: {error.strerror}", "Check the path and its permissions.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{label}:{line}: this is not UTF-8 text", "Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path, label: str) -> dict[str, Any]:
    """Decimals stay text, as typed."""
    try:
        return tomllib.loads(read_text(path, label), parse_float=str)
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{label}: {error}", "Correct the TOML; text goes in straight quotes.") from None


def read_tables(
    path: Path, name: str, keys: Mapping[str, tuple[type, ...]]
) -> list[tuple[str, dict[str, Any]]]:
    """The [[name]] tables of a TOML file, each with its file and line."""
    text = read_text(path, str(path))
    document = read_toml(path, str(path))
    tables = document.pop(name, [])
    if document or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise BadInput(
            f"{path}: it has '{next(iter(document), name)}' out of place",
            f"Start each entry with [[{name}]].",
        )
    lines = [
        number
        for number, line in enumerate(text.split("\n"), 1)
        if re.match(rf"\s*\[\[\s*{name}\s*\]\]", line)
    ]
    places = [f"{path}:{line}" for line in lines] if len(lines) == len(tables) else [str(path)] * len(tables)
    for where, table in zip(places, tables, strict=True):
        for key, value in table.items():
            if key not in keys:
                raise BadInput(f"{where}: '{key}' is not a key of [[{name}]]", suggest(key, keys))
            if not isinstance(value, keys[key]):
                raise BadInput(
                    f"{where}: {key} is {value!r}",
                    f"Write it as a {keys[key][0].__name__.replace('str', 'string')}.",
                )
    return list(zip(places, tables, strict=True))


def without_secrets(address: str) -> str:
    """For a page or a file that others read. The user of an ssh address is no secret."""
    secrets = r"(?<=://)(?!git@)[^/]*@|/t/[^/]+(?=/)|\?.*"
    return re.sub(secrets, "", address) if "://" in address and not address.startswith("file:") else address
