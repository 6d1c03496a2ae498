"""Gives each file an output, by the parts that it needs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from gpuforge.facts.parts import PART_NAMED
from gpuforge.split.names import CORE, WHOLE
from gpuforge.split.needs import Need, Needs


@dataclass(frozen=True)
class Sorting:
    """Which output each file goes to, and how the outputs require each other."""

    output: Mapping[str, str]  # for each file: CORE, a part's name, or WHOLE
    reason: Mapping[str, str]  # likewise
    in_core: Mapping[str, Need]  # the parts that the core itself cannot load without
    on_demand: Mapping[str, Need]  # parts with no file, which the core uses where they are installed
    requires: Mapping[str, list[str]]  # for each output, in the recipe's order, those that it installs

    def files_of(self, output: str) -> list[str]:
        return sorted(path for path, place in self.output.items() if place == output)


def sort_files(needs: Needs, required: Collection[str] = ()) -> Sorting:
    """Give each file an output. `required` names the package's run dependencies."""
    in_core = {}
    for path in sorted(needs.core_files):
        for part, need in needs.of[path].items():
            in_core[part] = needs.of[need.origin][part]
    separable = [part for part in PART_NAMED if part not in in_core]
    wanted = {path: [part for part in separable if part in needs.of[path]] for path in needs.of}
    output = _assign_outputs(wanted, needs)

    on_demand: dict[str, Need] = {}
    for path in sorted(path for path, place in output.items() if place == CORE):
        for part, need in needs.on_demand(path, required).items():
            if part not in in_core and part not in output.values() and need.origin == path:
                on_demand.setdefault(part, need)

    parts = [part for part in PART_NAMED if part in output.values() or part in on_demand]
    requires: dict[str, list[str]] = {CORE: []}
    for part in parts:
        also_needed = set()
        for path in wanted:
            if output[path] == part:
                also_needed.update(wanted[path])
        requires[part] = [CORE, *(sibling for sibling in parts if sibling in also_needed - {part})]
    requires[WHOLE] = [CORE, *parts]
    reason = {path: _reason(path, wanted[path], needs) for path in output}
    return Sorting(output, reason, in_core, on_demand, requires)


def _assign_outputs(wanted: Mapping[str, list[str]], needs: Needs) -> dict[str, str]:
    """Return each file's output, given the parts that it needs.

    A file that needs several parts goes to the first of them that no file needs alone, or else to the output
    that requires all parts. So a part that is of use alone never requires another.
    """
    alone = {parts[0] for parts in wanted.values() if len(parts) == 1}
    output = {}
    for path, parts in wanted.items():
        if len(parts) > 1:
            output[path] = next((part for part in parts if part not in alone), WHOLE)
        else:
            output[path] = parts[0] if parts else CORE
    # WHOLE, the output that installs everything, requires every part, so no part can require it.
    while moved := [
        path
        for path, required in needs.requires.items()
        if output[path] != WHOLE and any(output[needed] == WHOLE for needed in required)
    ]:
        output |= dict.fromkeys(moved, WHOLE)
    return output


def _reason(path: str, parts: list[str], needs: Needs) -> str:
    """Return the sentence that says why a file is in its output."""
    if not parts:
        return "the core needs it" if path in needs.core_files else "needs nothing that the core lacks"
    reasons = []
    for part in parts:
        need = needs.of[path][part]
        indirect = "" if need.origin == path else f", which needs {PART_NAMED[part].title}"
        reasons.append(need.reason + indirect)
    return "; ".join(reasons)
