"""Finds the files that a package had in its last build and has no more.

Many build scripts drop a feature with only a warning when they miss a library, so the build still passes.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from gpuforge.conda.package import Package, is_by_product
from gpuforge.plan.builds import Build, Plan
from gpuforge.plan.superseded import is_own

_VERSION = re.compile(r"-[^/-]+(?=\.(dist|egg)-info)|(?<=\.so)(\.\d+)+|\d+(\.\d+)+|(?<=cpython-)\d+")


def lost_files(plan: Plan, build: Build, before: Sequence[Package], after: Sequence[Package]) -> list[str]:
    """Return the files that the build's package had before a run, and its compile's outputs now lack."""
    earlier = _packages_of(plan, build, before)
    if not earlier:
        return []
    present: set[str] = set()
    for sibling in plan.compiled_with(build):
        for package in _packages_of(plan, sibling, after):
            present.update(package.files)
    # Where it has taken the place of several, such as one with MPI and one without, any may be its own.
    lost = set.intersection(*(set(_counted(package.files) - _counted(present)) for package in earlier))
    return sorted(path for path in set(earlier[-1].files) - present if _VERSION.sub("", path) in lost)


def _packages_of(plan: Plan, build: Build, packages: Sequence[Package]) -> list[Package]:
    """Return the package that has the build's file name, or else its variant's under other names."""
    if same_name := [package for package in packages if package.key == build.output.path]:
        return same_name
    planned = {other.output.path for other in plan.builds}
    return [
        package
        for package in packages
        if (package.index["name"], package.index["subdir"]) == (build.output.name, build.output.subdir)
        and package.key not in planned
        and is_own(plan, package)
        and package.build_record
        and not set(package.build_record.variants).isdisjoint(build.variant_names)
    ]


def _counted(paths: Iterable[str]) -> Counter[str]:
    """Count the paths under names that stay the same from one release to the next."""
    return Counter(_VERSION.sub("", path) for path in paths if not is_by_product(path))
