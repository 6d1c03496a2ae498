"""The `verify` verb: choose the machines and the channels, and hand them to conda's or pip's verifier."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuforge.conda.channel_names import channel_names, with_conda_forge
from gpuforge.conda.offline import fall_back_to_cache
from gpuforge.errors import BadInput
from gpuforge.gpu.registry import project_hardware
from gpuforge.machines import MachineOptions, table
from gpuforge.machines.table import Case
from gpuforge.project import nearest_settings, open_project
from gpuforge.verify.conda import verify_cases
from gpuforge.verify.results import Verification


def run_verify(
    specs: tuple[str, ...],
    machine: MachineOptions,
    *,
    machines_file: Path | None,
    channels: Sequence[str],
    solver: str,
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
    with fall_back_to_cache() as cache_warnings, project_hardware(nearest_settings(folder)):
        if machine.is_given:
            cases = [_single_case(specs, machine, machines_file)]
        else:
            cases = table.load_cases(machines_file or project_root() / table.FILE, specs)
        if solver == table.PIP_SOLVER:
            from gpuforge.verify.pip import verify_with_uv  # slow to load

            pip_cases = [case for case in cases if specs or solver in case.solvers]
            result = verify_with_uv(pip_cases, channels, python or f"3.{sys.version_info.minor}", deep)
        elif python:
            raise BadInput("--python is for --solver uv", f"For conda, add the spec python={python}.")
        else:
            channels = channels or _default_channels(specs, project_root)
            result = verify_cases(cases, channel_names(with_conda_forge(channels)), solver, deep)
    return replace(result, warnings=(*result.warnings, *cache_warnings))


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
    with suppress(BadInput):  # there is no project
        dist = project_root() / "dist"
        if (dist / "noarch").exists():
            return [str(dist)]
    return []
