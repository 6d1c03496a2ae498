"""Checks what described machines get, and says what to ask for where that falls short."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuforge.advice.adviser import Advice, Adviser
from gpuforge.advice.search import grade, uses_the_gpu
from gpuforge.advice.solves import CheckedSolve, SolveChecker
from gpuforge.conda import solver
from gpuforge.conda.event_loop import map_in_threads
from gpuforge.conda.specs import override_variable, spec_name
from gpuforge.errors import BadInput
from gpuforge.gpu.registry import unknown_warnings, versioned_driver
from gpuforge.machines.table import Case, check_solver
from gpuforge.util.platforms import PLATFORMS
from gpuforge.util.resources import default_jobs
from gpuforge.util.versions import show
from gpuforge.verify.results import MachineResult, SolvedPackage, Verification

__all__ = ["CheckedSolve", "Verifier", "verify_cases"]


class Verifier:
    """Safe to share among threads."""

    def __init__(self, channels: Sequence[str], installer: str = "rattler", deep: bool = False) -> None:
        self._trials, self._installer = SolveChecker(channels, deep), installer
        self._folders = [channel for channel in channels if solver.path_in(channel)]

    def verify(self, case: Case) -> CheckedSolve:
        """The reason ends with better specs to ask for, where a local channel has them."""
        outcome = self._trials.attempt(case, self._installer)
        parts = [outcome.verdict.reason]
        if outcome.verdict.kind == "unsolvable":
            parts += self._built_elsewhere(case)
        if outcome.unread and outcome.verdict.kind != "fails":
            parts.append(f"not read, without --deep: {', '.join(outcome.unread)}")
        if outcome.cpu_builds and uses_the_gpu(outcome):
            parts.append(f"CPU builds, which do not use the GPU: {', '.join(outcome.cpu_builds)}")
        advice = self._advice(outcome)
        if advice:
            parts += _remedies(outcome, advice)
        reason = "; ".join(parts)
        if advice and advice.steps:
            reason = f"{reason}. {' '.join(advice.steps)}"
        return replace(outcome, verdict=replace(outcome.verdict, reason=reason))

    def find_working(self, case: Case, everywhere: bool = False) -> CheckedSolve | None:
        """Return the best outcome of the packages' builds and plugins, if it runs on the GPU."""
        advice = Adviser(self._trials, case.machine.platform, everywhere).advise(case)
        return advice.outcome if advice.specs and advice.outcome.verdict.runs else None

    def _built_elsewhere(self, case: Case) -> Iterator[str]:
        """Name the packages that the local channels have only for other platforms."""
        for name in map(spec_name, case.specs) if self._folders else ():
            found = [one for one in PLATFORMS if solver.Index(self._folders, one).query([name])]
            if found and case.machine.platform not in found:
                yield f"{name} is built only for {' and '.join(found)} (see --target-platform)"

    def _advice(self, outcome: CheckedSolve) -> Advice | None:
        """Return advice unless the outcome is the best there is, and is so in every solver."""
        case = outcome.case
        if outcome.verdict.kind == "unsolvable":
            return None
        if grade(outcome) == 0:
            if self._installer != "rattler":
                return None
            blind = self._trials.attempt(replace(case, solve_gpus=()))
            if grade(blind) == 0:
                return None
        adviser = Adviser(self._trials, case.machine.platform)
        return adviser.advise(replace(case, solve_driver=case.machine.driver))


def _remedies(outcome: CheckedSolve, advice: Advice) -> list[str]:
    case, driver = outcome.case, versioned_driver()
    request = f"ask for {' '.join(advice.specs)}"
    if grade(outcome) == 0:
        return [f"in a solver that does not know {driver.arch_package}, {request}"] if advice.specs else []
    remedies = []
    if advice.problem and outcome.verdict.kind == "cpu":
        remedies.append(advice.problem)
    if case.machine.driver and case.solve_driver != case.machine.driver and uses_the_gpu(advice.outcome):
        remedies.append(f"set {override_variable(driver.virtual_package)}={show(case.machine.driver)}")
    same_names = set(map(spec_name, advice.specs)) == set(map(spec_name, case.specs))
    is_no_gain = same_names and outcome.verdict.kind == advice.outcome.verdict.kind == "cpu"
    if advice.specs and advice.specs != case.specs and not is_no_gain:
        remedies.append(request)
    return remedies


def verify_cases(cases: Sequence[Case], channels: Sequence[str], installer: str, deep: bool) -> Verification:
    check_solver(installer)
    cases = [case for case in cases if installer in case.solvers]
    if not cases:
        raise BadInput(f"no machine is for {installer}", "Add it to a machine's solvers, or change --solver.")
    verifier = Verifier(channels, installer, deep)
    outcomes = map_in_threads(verifier.verify, cases, min(default_jobs(), 8))
    warnings = unknown_warnings(gpu for case in cases for gpu in case.machine.gpus)
    return Verification(installer, tuple(map(_result, outcomes)), tuple(warnings))


def _result(outcome: CheckedSolve) -> MachineResult:
    packages = (SolvedPackage(one.name.normalized, str(one.version), one.build) for one in outcome.packages)
    return MachineResult(
        machine=outcome.case.name,
        specs=outcome.case.specs,
        packages=tuple(packages),
        verdict=outcome.verdict.kind,
        reason=outcome.verdict.reason,
        unread=tuple(outcome.unread),
        unmet=tuple(outcome.unmet),
    )
