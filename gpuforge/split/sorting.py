"""Gives each file an output, by the parts that it needs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from gpuforge.split.needs import Need, Needs
from gpuforge.split.parts import CORE, PART_NAMED, WHOLE


@dataclass(frozen=True)
class Sorting:
    output: Mapping[str, str]  # for each file: CORE, a part's name, or WHOLE
    reason: Mapping[str, str]  # likewise
    in_core: Mapping[str, Need]  # the parts that the core itself cannot load without
    on_demand: Mapping[str, Need]  # parts with no file, which the core uses where they are installed
    requires: Mapping[str, list[str]]  # for each output, in the recipe's order, those that it installs

    def files_of(self, output: str) -> list[str]:
        return sorted(path for path, place in self.output.items() if place == output)


def sort_files(needs: Needs, required: Collection[str] = ()) -> Sorting:
    """`required` names the package's run dependencies."""
    in_core = {}
    for path in sorted(needs.heart):
        for part, need in needs.of[path].items():
            in_core[part] = needs.of[need.origin][part]
    wanted = {
        path: [part for part in PART_NAMED if part in own and part not in in_core]
        for path, own in needs.of.items()
    }
    output = _outputs(wanted, needs)

    on_demand: dict[str, Need] = {}
    for path in sorted(path for path, place in output.items() if place == CORE):
        for part, need in needs.on_demand(path, required).items():
            if part not in in_core and part not in output.values() and need.origin == path:
                on_demand.setdefault(part, need)

    parts = [part for part in PART_NAMED if part in output.values() or part in on_demand]
    requires: dict[str, list[str]] = {CORE: []}
    for part in parts:
        also = {other for path, own in wanted.items() if output[path] == part for other in own}
        requires[part] = [CORE, *(other for other in parts if other in also and other != part)]
    requires[WHOLE] = [CORE, *parts]
    reason = {path: _reason(path, wanted[path], needs) for path in output}
    return Sorting(output, reason, in_core, on_demand, requires)


def _outputs(wanted: Mapping[str, list[str]], needs: Needs) -> dict[str, str]:
    """A file that needs several parts may not burden one that is of use without the others."""
    alone = {own[0] for own in wanted.values() if len(own) == 1}
    output = {}
    for path, own in wanted.items():
        if len(own) > 1:
            output[path] = next((part for part in own if part not in alone), WHOLE)
        else:
            output[path] = own[0] if own else CORE
    # The whole requires every part, so no part can require it.
    while late := [
        path
        for path, required in needs.requires.items()
        if output[path] != WHOLE and any(output[other] == WHOLE for other in required)
    ]:
        output |= dict.fromkeys(late, WHOLE)
    return output


def _reason(path: str, parts: list[str], needs: Needs) -> str:
    if not parts:
        return "the core needs it" if path in needs.heart else "needs nothing that the core lacks"
    reasons = []
    for part in parts:
        need = needs.of[path][part]
        indirect = "" if need.origin == path else f", which needs {PART_NAMED[part].title}"
        reasons.append(need.reason + indirect)
    return "; ".join(reasons)
