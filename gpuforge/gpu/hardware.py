"""Reads the tables of a vendor's hardware.toml, with the entries that a project adds in gpuforge.toml."""

import re
from collections.abc import Callable, Collection, ItemsView, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from gpuforge.errors import BadInput, suggest, suggest_nearest
from gpuforge.gpu.arch import Span
from gpuforge.util.platforms import PLATFORMS
from gpuforge.util.settings import read_settings
from gpuforge.util.toml import place_of, read_toml
from gpuforge.util.versions import Version, parse_version

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
# The whole content of each table that the present project extends, by its title. It is not a global, so that
# one program can work on two projects.
_EXTENDED: ContextVar[Mapping[str, dict[Any, Any]]] = ContextVar("extended_tables")


class _UnknownKey(ValueError):
    def __init__(self, key: str, known: Collection[str]) -> None:
        super().__init__(f"'{key}' is not one of {', '.join(known)}")
        self.hint = suggest_nearest(key, known)


class Table(Mapping[_Key, _Value]):
    """One table of a hardware.toml. `read_entry` converts an entry, and raises ValueError for a bad one."""

    def __init__(
        self, file: Path, name: str, read_entry: Callable[[str, Any], tuple[_Key, _Value]], example: str
    ) -> None:
        self.file, self.name, self.example = file, name, example
        self.title = f"hardware.{file.parent.name}.{name}"  # as gpuforge.toml calls it
        self._read_entry = read_entry

    def with_entries(self, entries: object, path: Path) -> dict[_Key, _Value]:
        """Return its content, with more entries from that file. They replace any of the same name."""
        return self._built_in | self._read(entries, path)

    @cached_property
    def _built_in(self) -> dict[_Key, _Value]:
        return self._read(read_toml(self.file, str(self.file))[self.name], self.file)

    def _read(self, entries: object, path: Path) -> dict[_Key, _Value]:
        fix = f"Under [{self.title}], write entries like: {self.example}"
        if not isinstance(entries, dict):
            raise BadInput(f"{path}: {self.title} is not a table", fix)
        content = {}
        for written, value in entries.items():
            if written == "source":
                continue
            try:
                key, converted = self._read_entry(written, value)
            except ValueError as error:
                where = place_of(path, [*self.title.split("."), written])
                hint = error.hint if isinstance(error, _UnknownKey) else ""
                raise BadInput(f"{where}: {self.title}: {written}: {error}", hint + fix) from None
            content[key] = converted
        return content

    @property
    def _content(self) -> dict[_Key, _Value]:
        return _EXTENDED.get({}).get(self.title) or self._built_in

    def __getitem__(self, key: _Key) -> _Value:
        return self._content[key]

    def __iter__(self) -> Iterator[_Key]:
        return iter(self._content)

    def __len__(self) -> int:
        return len(self._content)

    def items(self) -> ItemsView[_Key, _Value]:
        return self._content.items()  # Mapping's own would find the content again for each key


@contextmanager
def extended(path: Path | None, tables: Collection[Table[Any, Any]]) -> Iterator[None]:
    """Add the [hardware] entries of a gpuforge.toml to the tables, for the length of the block."""
    section = read_settings(path).get("hardware", {}) if path else {}
    by_title = {table.title: table for table in tables}
    contents = {}
    for title, entries in _subtables(section):
        if title not in by_title:
            where = place_of(path or Path(), title.split("."))
            raise BadInput(f"{where}: there is no table [{title}]", suggest(title, by_title))
        contents[title] = by_title[title].with_entries(entries, path or Path())
    token = _EXTENDED.set(contents)
    try:
        yield
    finally:
        _EXTENDED.reset(token)


def _subtables(section: object) -> Iterator[tuple[str, object]]:
    """Yield what lies at hardware.VENDOR.TABLE, and whatever stops short of that depth, with its title."""
    if not isinstance(section, dict):
        yield "hardware", section
        return
    for vendor, tables in section.items():
        if isinstance(tables, dict):
            yield from ((f"hardware.{vendor}.{name}", entries) for name, entries in tables.items())
        else:
            yield f"hardware.{vendor}", tables


@dataclass(frozen=True)
class Card:
    name: str  # as its maker writes it
    arch: str
    platform: str | None = None  # the only one that it comes with


def card_key(name: str) -> str:
    """Return what a card is looked up by: `RTX 4090` gives rtx4090."""
    return re.sub(r"[\s_-]+", "", name.lower())


def cards_table(file: Path, architecture: re.Pattern[str], example: str) -> Table[str, Card]:
    """Return the [cards] table of a vendor whose architectures are spelt as the pattern says."""

    def read_card(name: str, value: object) -> tuple[str, Card]:
        entry = fields(value if isinstance(value, dict) else {"arch": value}, arch=str, platform=str)
        if not architecture.fullmatch(entry.get("arch", "")):
            raise ValueError(f"'{entry.get('arch', '')}' is not one of this vendor's architectures")
        if entry.get("platform", PLATFORMS[0]) not in PLATFORMS:
            raise ValueError(f"its platform is not one of {', '.join(PLATFORMS)}")
        if not card_key(name):
            raise ValueError("a card needs a name")
        return card_key(name), Card(name, **entry)

    return Table(file, "cards", read_card, example)


def fields(value: object, **kinds: type) -> dict[str, Any]:
    """Return an inline table, after checking its keys and the type of each value."""
    if not isinstance(value, dict):
        raise ValueError("it is not a table in braces")
    for key, item in value.items():
        if key not in kinds:
            raise _UnknownKey(key, kinds)
        if not isinstance(item, kinds[key]):
            raise ValueError(f"{key} cannot be {item!r}")
    return value


def release(value: object) -> Version:
    if version := parse_version(str(value)):
        return version
    raise ValueError(f"{value!r} is not a version")


def whole_number(value: object) -> int:
    if not str(value).isdecimal():
        raise ValueError(f"{value!r} is not a whole number")
    return int(str(value))


def span_of(entry: Mapping[str, Any]) -> Span:
    """Return the span that an entry gives by `first` and `dropped`. Either may be left out."""
    dropped = release(entry["dropped"]) if "dropped" in entry else None
    return Span(release(entry.get("first", 0)), dropped)
