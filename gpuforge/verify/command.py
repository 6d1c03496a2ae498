"""The `verify` verb: choose the machines and the channels, and hand them to conda's or pip's verifier."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuforge.advice.wheel_catalog import Catalog
from gpuforge.conda.channel_names import channel_names, with_conda_forge
from gpuforge.conda.offline import fall_back_to_cache
from gpuforge.conda.solver import path_in
from gpuforge.errors import BadInput
from gpuforge.gpu.registry import project_hardware, unknown_warnings
from gpuforge.machines import MachineOptions, table
from gpuforge.machines.table import Case
from gpuforge.project import SETTINGS, listed_channels, nearest_settings, open_project
from gpuforge.verify.pip import PipVerifier
from gpuforge.verify.results import Verification
from gpuforge.verify.shipped import Outcome, ShippedVerifier
from gpuforge.verify.wheels import expects_to_run


def run_verify(
    specs: tuple[str, ...],
    machine: MachineOptions,
    *,
    machines_file: Path | None,
    channels: Sequence[str],
    solver: str | None,
    deep: bool,
    python: str | None,
    folder: Path,
    recipes: Sequence[Path],
    variant_configs: Sequence[Path],
) -> Verification:
    """Solve for each machine, and judge what it gets. A project is needed only to supply defaults."""

    def project_root() -> Path:
        return open_project(folder, None, None, None, recipes, variant_configs).root

    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder", "Give --project the project's folder.")
    if solver:
        table.check_solver(solver)
    if python and not re.fullmatch(r"3\.\d+", python):
        raise BadInput(f"'{python}' is not a version of Python", "Write it like 3.12.")
    if python and solver != table.PIP_SOLVER:
        raise BadInput("--python is for --solver uv", f"For conda, add the spec python={python}.")
    with fall_back_to_cache() as cache_warnings, project_hardware(nearest_settings(folder)):
        if machine.is_given:
            cases = [_single_case(specs, machine, machines_file)]
        else:
            cases = table.load_cases(machines_file or project_root() / table.FILE, specs)
        if solver == table.PIP_SOLVER:
            outcomes = _with_uv(cases, bool(specs), channels, _dist(project_root), python, deep)
        else:
            if not channels:
                channels = [
                    *_default_channels(specs, project_root),
                    *listed_channels(nearest_settings(folder)),
                ]
            names = channel_names(with_conda_forge(channels))
            own = None if solver else next(filter(None, map(path_in, names)), None)
            verifier = ShippedVerifier(names, Catalog(own) if own else None, own, deep=deep)
            outcomes = verifier.verify(cases, [solver or table.SOLVERS[0]], both=not specs)
            for outcome in outcomes:
                if solver and table.PIP_SOLVER in outcome.case.solvers:
                    outcome.skipped = [] if outcome.results else [f"it is not for {solver}"]
        result = _summary(outcomes, solver)
    return replace(result, warnings=(*result.warnings, *cache_warnings))


def _with_uv(
    cases: Sequence[Case],
    has_specs: bool,
    indexes: Sequence[str],
    dist: Path | None,
    python: str | None,
    deep: bool,
) -> list[Outcome]:
    """Check the machines against the indexes, or else against the wheels in dist/."""
    catalog = Catalog(dist) if dist and not indexes else None
    pip = PipVerifier(indexes, catalog, python, deep)
    outcomes = []
    for case in cases:
        if has_specs or table.PIP_SOLVER in case.solvers:
            outcome = Outcome(case, [pip.verify(case)])
        elif case.names_solvers or not expects_to_run(case):
            outcome = Outcome(case, skipped=["it is for conda's solvers"])
        elif catalog and catalog.entries and dist:
            names = channel_names([str(dist), *listed_channels(dist.parent / SETTINGS)])
            (outcome,) = ShippedVerifier(names, catalog, dist, python, deep).verify([case], table.SOLVERS[:1])
            outcome.results = [result for result in outcome.results if result.solver == table.PIP_SOLVER]
            if not outcome.results and not outcome.skipped:
                outcome.skipped.append("it holds only for the conda packages")
        else:
            step = "leave out --channel" if indexes else "run gpuforge build --wheels"
            outcome = Outcome(case, skipped=[f"it is checked against the wheels in dist/, so {step}"])
        outcomes.append(outcome)
    return outcomes


def _summary(outcomes: Sequence[Outcome], solver: str | None) -> Verification:
    """Put the outcomes together. It is an error if no machine was checked."""
    results = tuple(result for outcome in outcomes for result in outcome.results)
    skipped = tuple(f"{outcome.case.name}: {why}" for outcome in outcomes for why in outcome.skipped)
    if not results:
        raise BadInput(
            "\n".join([f"no machine is for {solver}:" if solver else "no machine was checked:", *skipped]),
            "Change --solver, or the machine's specs or solvers.",
        )
    warnings = [f"{outcome.case.name}: {text}" for outcome in outcomes for text in outcome.warnings]
    warnings += unknown_warnings(gpu for one in outcomes if one.results for gpu in one.case.machine.gpus)
    has_conda = any(result.solver != table.PIP_SOLVER for result in results)
    used = solver or (table.SOLVERS[0] if has_conda else table.PIP_SOLVER)
    return Verification(used, results, tuple(warnings), skipped)


def _single_case(specs: tuple[str, ...], options: MachineOptions, machines_file: Path | None) -> Case:
    """Return the case for the one machine that the options describe."""
    if machines_file or not specs or not options.gpu:
        raise BadInput(
            "one machine needs SPEC and --gpu, and no --machines",
            "Write: verify NAME --gpu h100 --driver 12.4",
        )
    machine = options.machine()
    return Case(str(machine), machine, machine.driver, specs)


def _default_channels(specs: Sequence[str], project_root: Callable[[], Path]) -> list[str]:
    """Return the project's dist/. Given specs can do without it, since they may be on conda-forge."""
    if not specs:
        return [str(project_root() / "dist")]
    dist = _dist(project_root)
    return [str(dist)] if dist else []


def _dist(project_root: Callable[[], Path]) -> Path | None:
    """Return the project's dist/, or None if there is no project or it is not built."""
    with suppress(BadInput):
        dist = project_root() / "dist"
        if (dist / "noarch").exists():
            return dist
    return None
