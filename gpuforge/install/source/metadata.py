"""A project's name, version and requirements, from its files where those can be trusted."""

import tomllib
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

from packaging.version import Version

from gpuforge.errors import BadInput
from gpuforge.install.source.opening import Source


@dataclass(frozen=True)
class Metadata:
    name: str
    version: str
    requires: tuple[str, ...]  # as in Requires-Dist, with their markers and extras
    requires_python: str = ""
    extras: tuple[str, ...] = ()


def parse_metadata(text: str) -> Metadata:
    """Read a METADATA or PKG-INFO file."""
    fields = HeaderParser().parsestr(text)
    requires, extras = (tuple(fields.get_all(key, ())) for key in ("Requires-Dist", "Provides-Extra"))
    return Metadata(fields["Name"], fields["Version"], requires, fields.get("Requires-Python", ""), extras)


def static_metadata(source: Source) -> Metadata | None:
    """Return what an sdist's PKG-INFO says, if it promises that every wheel says the same (PEP 643)."""
    file = source.folder / "PKG-INFO"
    if not (source.sha256 and file.is_file()):
        return None
    text = file.read_text("utf-8", "replace")
    fields = HeaderParser().parsestr(text)
    dynamic = {name.lower() for name in fields.get_all("Dynamic", ())}
    is_promised = Version(fields.get("Metadata-Version", "1.0")) >= Version("2.2")
    return parse_metadata(text) if is_promised and "requires-dist" not in dynamic else None


def read_pyproject(folder: Path) -> dict[str, Any]:
    file = folder / "pyproject.toml"
    try:
        return tomllib.loads(file.read_text("utf-8-sig")) if file.is_file() else {}
    except ValueError as error:
        raise BadInput(f"cannot read the pyproject.toml of {folder.name}: {error}", "Correct it.") from None
