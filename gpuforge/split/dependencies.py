"""Gives each run dependency of the package to the outputs that use it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gpuforge.split.needs import Needs
from gpuforge.split.parts import CORE, PART_NAMED, PARTS, WHOLE, OptionalPart
from gpuforge.split.sorting import Sorting

# Whether a file links these turns on a line of code, and differs between variants.
_COMPILERS_RUNTIME = re.compile(r"lib(gcc|stdcxx|cxx|gfortran\d*|gomp)(-ng)?|_openmp_mutex")


@dataclass(frozen=True)
class Dependencies:
    users: Mapping[str, set[str]]  # for each dependency of the package, the outputs that get it
    added: Mapping[str, list[str]]  # for each output, what it needs and the package did not require

    def of(self, output: str) -> list[str]:
        return sorted([*(name for name, own in self.users.items() if output in own), *self.added[output]])

    def users_of(self, name: str, sorting: Sorting) -> set[str]:
        """Return the outputs that get a requirement. One of a variant that is not built goes by its name."""
        return self.users.get(name) or _users(name, set(), sorting)

    def foreign_to(self, output: str) -> list[str]:
        """Return those that the output must not have. All of them may have the core's."""
        return sorted(name for name, own in self.users.items() if not own & {output, CORE})


def sort_dependencies(
    names: set[str], suppliers: Mapping[str, str], needs: Needs, sorting: Sorting
) -> Dependencies:
    """`names` are those of the package's run dependencies."""
    linked_by: dict[str, set[str]] = {name: set() for name in names}
    for path, file in needs.files.items():
        for library in file.links | file.opens:
            linked_by.get(suppliers.get(library, ""), set()).add(sorting.output[path])
    users = {name: _users(name, linked_by[name], sorting) for name in names}
    for rider in needs.riders:
        if rider.part not in sorting.in_core:
            users[rider.package] = {rider.part if rider.part in sorting.requires else WHOLE}

    added: dict[str, list[str]] = {output: [] for output in sorting.requires}
    wanted = [(part, part, need) for part, need in sorting.on_demand.items()]
    for path, output in sorted(sorting.output.items()):
        wanted += [(output, part, need) for part, need in needs.of[path].items() if need.origin == path]
    for output, part, need in wanted:
        if output != CORE and not _is_declared(need.package, PART_NAMED[part], names):
            added[output] = sorted({*added[output], need.package})
    return Dependencies(users, added)


def _users(name: str, linked_by: set[str], sorting: Sorting) -> set[str]:
    """What no file is seen to use stays with the core, unless it is known to be a part's."""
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
    if package == "mpi":
        return not names.isdisjoint(part.own_packages)
    return package in names
