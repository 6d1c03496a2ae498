"""Reads known_packages.toml: which conda-forge package provides a header, a library or the like."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Literal, get_args

from gpuforge.gpu.registry import vendors

Kind = Literal["header", "library", "cmake", "pkg-config", "program", "module", "pypi", "repository"]


@dataclass(frozen=True)
class KnownPackage:
    name: str
    provides: Mapping[str, Sequence[str]] = field(default_factory=dict)  # globs, by kind
    backend: str = ""  # the only back end that can have it
    tool: bool = False  # it runs during the build
    from_pip: Sequence[str] = ()  # the back ends for which only pip has a build of it
    beside: Sequence[str] = ()  # packages that it cannot be used without


@cache
def known_packages() -> dict[str, KnownPackage]:
    """Return the vendors' packages and then the general ones, by name."""
    files = [*(vendor.folder / "packages.toml" for vendor in vendors()), Path(__file__).with_suffix(".toml")]
    packages = {}
    for file in files:
        for name, entry in tomllib.loads(file.read_text("utf-8")).items():
            provides = {kind: entry.pop(kind) for kind in get_args(Kind) if kind in entry}
            packages[name] = KnownPackage(name, provides, **entry)
    return packages


def known_provider(kind: str, name: str, backend: str = "") -> KnownPackage | None:
    """Return the first package that is listed as having a header, a library or the like.

    The back end's own packages go first, because two toolkits can have the same file, as with Thrust.
    """
    listed = [
        package
        for package in known_packages().values()
        if any(fnmatchcase(name.lower(), glob.lower()) for glob in package.provides.get(kind, ()))
    ]
    own = [package for package in listed if backend and package.backend == backend]
    return next(iter(own or listed), None)
