"""Reads the requirements of installed Python packages, and shows them to uv as wheels with nothing else."""

import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version


@dataclass(frozen=True)
class Installed:
    """A Python package as its .dist-info folder describes it, whoever installed it."""

    name: str
    version: str
    requires: tuple[Requirement, ...]
    extras: tuple[str, ...]
    origin: str  # the text of its direct_url.json, which a package from an index lacks


def read_installed(folders: Sequence[Path]) -> dict[str, Installed]:
    """Return the packages in the folders by name. Of two with one name, the first counts."""
    installed: dict[str, Installed] = {}
    for distribution in distributions(path=list(map(str, folders))):
        with suppress(InvalidVersion, KeyError, TypeError, ValueError):  # pip would ignore it too
            fields = distribution.metadata
            package = Installed(
                canonicalize_name(fields["Name"], validate=True),
                str(Version(fields["Version"])),
                valid_requirements(distribution.requires or ()),
                tuple(fields.get_all("Provides-Extra") or ()),
                distribution.read_text("direct_url.json") or "",
            )
            installed.setdefault(package.name, package)
    return installed


def valid_requirements(lines: Iterable[str]) -> tuple[Requirement, ...]:
    """Parse the requirements, and leave out those that pip would not understand."""
    requirements = []
    for line in lines:
        with suppress(InvalidRequirement):
            requirements.append(Requirement(line))
    return tuple(requirements)


def write_stub(
    folder: Path, name: str, version: str, requires: Iterable[Requirement], extras: Iterable[str]
) -> Path:
    """Write a wheel that holds only a package's name, version and requirements."""
    stem = f"{name.replace('-', '_')}-{version}"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    lines += [f"Requires-Dist: {requirement}" for requirement in requires]
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return path
