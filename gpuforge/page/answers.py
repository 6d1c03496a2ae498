"""Asks the adviser about every machine and choice that the page offers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from gpuforge.advice.adviser import Advice, Adviser
from gpuforge.advice.solves import SolveChecker
from gpuforge.facts import Artifact
from gpuforge.facts.requirements import allowed_versions
from gpuforge.gpu.registry import versioned_driver
from gpuforge.machines import Machine
from gpuforge.machines.table import Case
from gpuforge.page.features import Menu
from gpuforge.util.versions import dotted

Row = list[dict[str, Any]]


class Answers:
    """Those for one platform."""

    def __init__(self, trials: SolveChecker, platform: str, menu: Menu) -> None:
        self._trials, self._menu = trials, menu
        self._adviser = Adviser(trials, platform)
        self._floors: dict[Artifact, tuple[int, ...] | None] = {}

    def for_drivers(self, machines: Sequence[Machine]) -> list[Row]:
        """Return `for_choices` of machines that differ only in their drivers, which are in order."""
        index = self._trials.index(machines[0].platform)
        rows: list[Row] = []
        for _, group in groupby(machines, lambda one: index.kind_of(replace(one, gpus=()).virtual_packages)):
            alike = list(group)
            rows += self._between(alike, self.for_choices(alike[0]), None)
        return rows

    def _between(self, machines: Sequence[Machine], first: Row, last: Row | None) -> list[Row]:
        """Code that runs with one driver runs with every later one, so equal ends have an equal middle."""
        if len(machines) == 1:
            return [first]
        last = last or self.for_choices(machines[-1])
        if first == last or len(machines) == 2:
            return [first] * (len(machines) - 1) + [last]
        half = len(machines) // 2
        middle = self.for_choices(machines[half])
        return self._between(machines[:half], first, None) + self._between(machines[half:], middle, last)

    def for_choices(self, machine: Machine) -> Row:
        """Return the answer for each of the menu's choices."""
        known: dict[tuple[str, ...], Advice] = {}

        def advise(names: tuple[str, ...]) -> Advice:
            if names not in known:
                known[names] = self._adviser.advise(Case("", machine, machine.driver, names))
            return known[names]

        add_ons, answers = self._menu.add_ons, []
        for choice in self._menu.choices:
            base = tuple(name for name in choice if name not in add_ons) or choice[:1]
            if choice == base or not set(choice) <= set(self._menu.features):
                answers.append(advise(choice))
                continue
            # If all the add-ons together change nothing, neither do a few of them. That saves most solves.
            least = advise(base)
            most = advise(tuple(name for name in self._menu.features if name in base or name in add_ons))
            if least.specs and _essence(least) == _essence(most) and add_ons <= set(most.specs):
                specs = tuple(spec for spec in most.specs if spec in choice or spec not in add_ons)
                answers.append(replace(most, specs=specs))
            else:
                answers.append(advise(choice))
        return [self._as_data(advice) for advice in answers]

    def for_holders(self, holders: Sequence[Artifact], machine: Machine) -> list[dict[str, Any]]:
        """Return how each package's own code fares, and whether the driver is all that is wrong."""
        updated = replace(machine, driver=versioned_driver().newest) if machine.driver else machine
        cells = []
        for holder in holders:
            now, then = (self._trials.judge((holder,), one) for one in (machine, updated))
            is_the_driver = now.kind == "fails" and then.kind != "fails"
            shown = then if then.kind == "fails" else now
            reason = shown.reason.removeprefix(f"{holder.label}: ")
            cells.append({"kind": "driver" if is_the_driver else shown.kind, "reason": reason})
        return cells

    def _as_data(self, advice: Advice) -> dict[str, Any]:
        outcome = advice.outcome
        return {
            "specs": advice.specs,
            "kind": outcome.verdict.kind,
            "reason": outcome.verdict.reason if advice.specs else "",
            "problem": advice.problem,
            "steps": advice.steps,
            "notes": advice.notes,
            "unread": sorted(outcome.unread) if advice.specs else [],
            "glibc": dotted(max(filter(None, map(self._glibc, outcome.read)), default=None)),
        }

    def _glibc(self, artifact: Artifact) -> tuple[int, ...] | None:
        if artifact not in self._floors:
            self._floors[artifact] = allowed_versions(artifact, "__glibc").lowest()
        return self._floors[artifact]


def _essence(advice: Advice) -> object:
    outcome = advice.outcome
    return outcome.verdict, advice.problem, set(outcome.unread), set(outcome.cpu_builds)
