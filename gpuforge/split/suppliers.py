"""Looks up which of a package's dependencies holds each library and module that its files use."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from gpuforge.audit import NotChecked
from gpuforge.audit.providers import provider
from gpuforge.build.gate import listed
from gpuforge.conda.package import Package
from gpuforge.conda.specs import spec_name
from gpuforge.errors import GpuforgeError
from gpuforge.facts.parts import PARTS
from gpuforge.split.needs import PartDependency
from gpuforge.util.graphs import reachable

_TOP_MODULE = re.compile(r"(?:.*/)?site-packages/(\w+)(?:/__init__)?\.py")


def library_suppliers(packages: Iterable[Package], channels: Sequence[str]) -> dict[str, str]:
    """Return, for each library that the packages' own dependencies hold, the dependency's name."""
    suppliers: dict[str, str] = {}
    for package in packages:
        try:
            suppliers |= provider(channels, offline=False)(listed(package)).direct
        except NotChecked as error:
            raise GpuforgeError(
                f"the dependencies of {package.path.name} cannot be looked up: {error}",
                "Check the network, and give the channels that it was built with.",
            ) from None
    return suppliers


def find_part_dependencies(packages: Iterable[Package], channels: Sequence[str]) -> list[PartDependency]:
    """Return the direct dependencies that install a part's Python package, as optax installs jax."""
    from gpuforge.conda import solver  # slow to load

    known = {name for part in PARTS for name in part.own_packages}
    part_dependencies: dict[str, PartDependency] = {}
    for package in packages:
        specs = [spec for spec in package.index.get("depends", ()) if not spec.startswith("__")]
        solved = solver.Index(channels, package.index["subdir"]).solve(specs) if specs else []
        records = {record.name.normalized: record for record in solved}
        depends = {name: record.depends for name, record in records.items()}
        for name in sorted(set(map(spec_name, specs)) - known):
            installed = reachable([name], partial(_dependencies, depends))
            if parts := [part for part in PARTS if installed & set(part.modules.values())]:
                (files,) = solver.file_lists([records[name]])
                modules = {match[1] for file in files if (match := _TOP_MODULE.fullmatch(file))}
                part_dependencies[name] = PartDependency(name, parts[0].name, frozenset(modules))
    return list(part_dependencies.values())


def _dependencies(depends: Mapping[str, Sequence[str]], name: str) -> Iterable[str]:
    return map(spec_name, depends.get(name, ()))
