"""Gives each run dependency of the package to the outputs that use it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gpuforge.facts.parts import PART_NAMED, PARTS, OptionalPart
from gpuforge.split.names import CORE, WHOLE
from gpuforge.split.needs import Needs
from gpuforge.split.sorting import Sorting

# Whether a file links these turns on a line of code, and differs between variants.
_COMPILERS_RUNTIME = re.compile(r"lib(gcc|stdcxx|cxx|gfortran\d*|gomp)(-ng)?|_openmp_mutex")


@dataclass(frozen=True)
class Dependencies:
    users: Mapping[str, set[str]]  # for each dependency of the package, the outputs that get it
    added: Mapping[str, list[str]]  # for each output, what it needs and the package did not require

    def of(self, output: str) -> list[str]:
        """Return the names of an output's run dependencies."""
        return sorted(
            [*(name for name, outputs in self.users.items() if output in outputs), *self.added[output]]
        )

    def users_of(self, name: str, sorting: Sorting) -> set[str]:
        """Return the outputs that get a requirement. If no built package has it, only its name decides."""
        return self.users.get(name) or _outputs_that_get(name, set(), sorting)

    def foreign_to(self, output: str) -> list[str]:
        """Return the dependencies that only other outputs use, and that this one must not require."""
        return sorted(name for name, outputs in self.users.items() if not outputs & {output, CORE})


def sort_dependencies(
    names: set[str], suppliers: Mapping[str, str], needs: Needs, sorting: Sorting
) -> Dependencies:
    """Give each of the package's run dependencies, `names`, to its outputs, and find the undeclared ones."""
    linked_by: dict[str, set[str]] = {name: set() for name in names}
    for path, file in needs.files.items():
        for library in file.links | file.opens:
            if suppliers.get(library) in linked_by:
                linked_by[suppliers[library]].add(sorting.output[path])
    users = {name: _outputs_that_get(name, linked_by[name], sorting) for name in names}
    for dependency in needs.part_dependencies:
        if dependency.part not in sorting.in_core:
            users[dependency.package] = {dependency.part if dependency.part in sorting.requires else WHOLE}

    added: dict[str, list[str]] = {output: [] for output in sorting.requires}
    wanted = [(part, part, need) for part, need in sorting.on_demand.items()]
    for path, output in sorted(sorting.output.items()):
        wanted += [(output, part, need) for part, need in needs.of[path].items() if need.origin == path]
    for output, part, need in wanted:
        if output != CORE and not _is_declared(need.package, PART_NAMED[part], names):
            added[output] = sorted({*added[output], need.package})
    return Dependencies(users, added)


def _outputs_that_get(name: str, linked_by: set[str], sorting: Sorting) -> set[str]:
    """Return the outputs that get a dependency.

    One that no file is seen to use stays with the core, unless it is known to be a part's.
    """
    if _COMPILERS_RUNTIME.fullmatch(name):
        return {CORE}
    for part in PARTS:
        if part.name in sorting.in_core:
            if name in (*part.own_packages, *part.companions):
                return {CORE, *linked_by}
        elif name in part.own_packages:
            return (linked_by - {CORE}) | {part.name if part.name in sorting.requires else WHOLE}
        elif name in part.companions and part.name in sorting.requires and CORE not in linked_by:
            return {part.name, *linked_by}
    return linked_by or {CORE}


def _is_declared(package: str, part: OptionalPart, names: set[str]) -> bool:
    """Return whether a package is among the run dependencies. Any implementation counts for `mpi`."""
    if package == "mpi":
        return not names.isdisjoint(part.own_packages)
    return package in names
