"""Turns conda's requirements into pip's."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpuforge.conda.specs import spec_name
from gpuforge.conda.version_ranges import VersionRange
from gpuforge.loader.packages import TORCH
from gpuforge.plan.builds import Build

DEFAULT_PYTHON = "3.12"
PYTHON_ITSELF = ("python", "cpython", "python_abi", "python-abi3", "_python_abi3_support")
_RECORD = re.compile(r"(?:lib/python[^/]+/)?site-packages/([^/-]+)-[^/]+\.(?:dist|egg)-info(?:/|$)")


def pip_bounds(spec: str) -> str:
    """Return the bounds of a conda spec as pip writes them, or nothing if it cannot."""
    bounds = "".join(spec.removeprefix(spec_name(spec)).split()[:1])
    bounds = re.sub(r"(\.0)*a0\b", "", bounds) if "<" in bounds else bounds
    if loose := re.fullmatch(r"=?(\d[\d.]*?)(\.?\*)?(=.*)?", bounds):
        bounds = f"=={loose[1]}.*"
    with suppress(InvalidSpecifier):
        return str(SpecifierSet(bounds))
    return ""


def lowest_python(specs: Iterable[str]) -> str | None:
    """Return the oldest Python that the specs allow, such as 3.11, if they have a lower bound."""
    lowest = VersionRange([spec for spec in specs if spec_name(spec) == "python"]).lowest()
    return "{}.{}".format(*lowest) if lowest and len(lowest) > 1 else None


def python_of(build: Build) -> str:
    """Return the version of Python that the build is made with."""
    pinned = re.match(r"3\.\d+", str(build.output.variant.get("python", "")))
    return pinned[0] if pinned else lowest_python(build.output.host_specs) or DEFAULT_PYTHON


def pip_requirements(specs: Sequence[str], build: Build) -> dict[str, str | None]:
    """Return pip's requirement for each spec, or None where the package is no Python project.

    A package's own files say what pip calls it.
    """
    from gpuforge.conda import solver  # slow to load

    index = solver.Index(build.channels, build.output.subdir)
    requirements: dict[str, str | None] = {}
    for spec in specs:
        if spec_name(spec) in TORCH:
            requirements[spec] = f"torch{pip_bounds(spec)}"
            continue
        newest = sorted(index.query([spec]), key=lambda record: (record.version, record.build_number))[-1:]
        files = [name for file_list in solver.file_lists(newest) for name in file_list]
        names = sorted({canonicalize_name(match[1]) for match in map(_RECORD.match, files) if match})
        requirements[spec] = f"{names[0]}{pip_bounds(spec)}" if len(names) == 1 else None
    return requirements
