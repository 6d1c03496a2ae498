"""Reads what a project's files say of its name, its requirements and its build backend."""

import tomllib
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement

from gpuforge.errors import BadInput
from gpuforge.install.source.opening import Source

_UNPROMISING = ("1", "2.0", "2.1")  # the versions of the metadata before PEP 643
_REQUIREMENT_KEYS = {"dependencies", "optional-dependencies"}


@dataclass(frozen=True)
class Metadata:
    name: str
    version: str
    requires: tuple[str, ...]  # as in Requires-Dist, with their markers and extras
    requires_python: str = ""
    extras: tuple[str, ...] = ()


@dataclass(frozen=True)
class BuildSystem:
    """The table of that name in pyproject.toml, with pip's defaults."""

    backend: str
    backend_path: tuple[str, ...]
    requires: tuple[str, ...]

    @property
    def is_setuptools(self) -> bool:
        return self.backend.startswith("setuptools.")


def build_system(folder: Path) -> BuildSystem:
    table = read_pyproject(folder).get("build-system", {})
    return BuildSystem(
        table.get("build-backend", "setuptools.build_meta:__legacy__"),
        tuple(table.get("backend-path", ())),
        tuple(table.get("requires", ())),
    )


def setup_text(folder: Path) -> str:
    """Return the text of setup.py and setup.cfg."""
    files = (folder / "setup.py", folder / "setup.cfg")
    return "\n".join(file.read_text("utf-8", "replace") for file in files if file.is_file())


def parse_metadata(text: str) -> Metadata:
    """Read a METADATA or PKG-INFO file."""
    fields = HeaderParser().parsestr(text)
    requires, extras = (tuple(fields.get_all(key, ())) for key in ("Requires-Dist", "Provides-Extra"))
    return Metadata(fields["Name"], fields["Version"], requires, fields.get("Requires-Python", ""), extras)


def static_metadata(source: Source) -> Metadata | None:
    """Return the metadata if PKG-INFO (PEP 643) or pyproject.toml (PEP 621) promises it for every wheel."""
    file = source.folder / "PKG-INFO"
    if source.sha256 and file.is_file():
        text = file.read_text("utf-8", "replace")
        fields = HeaderParser().parsestr(text)
        dynamic = {name.lower() for name in fields.get_all("Dynamic", ())}
        if (
            not fields.get("Metadata-Version", "1").startswith(_UNPROMISING)
            and "requires-dist" not in dynamic
        ):
            return parse_metadata(text)
    project = read_pyproject(source.folder).get("project", {})
    if not {"name", "version"} <= set(project) or _REQUIREMENT_KEYS & set(project.get("dynamic", ())):
        return None
    requires = list(project.get("dependencies", ()))
    extras = project.get("optional-dependencies", {})
    for extra, texts in extras.items():
        for requirement in map(parse_requirement, texts):
            own = f"({requirement.marker}) and " if requirement.marker else ""
            requirement.marker = Marker(f"{own}extra == '{extra}'")
            requires.append(str(requirement))
    python = project.get("requires-python", "")
    return Metadata(project["name"], project["version"], tuple(requires), python, tuple(extras))


def parse_requirement(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise BadInput(f"the project requires '{text}', which is not valid", "Correct that line.") from None


def read_pyproject(folder: Path) -> dict[str, Any]:
    file = folder / "pyproject.toml"
    try:
        return tomllib.loads(file.read_text("utf-8-sig")) if file.is_file() else {}
    except ValueError as error:
        raise BadInput(f"cannot read the pyproject.toml of {folder.name}: {error}", "Correct it.") from None
