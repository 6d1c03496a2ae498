"""Imports what has been installed, in processes of the environment's own Python."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuforge.conda import offline
from gpuforge.doctor.running.blame import ABOUT_THE_GPU
from gpuforge.doctor.running.observation import Interpreter, ProcessReport
from gpuforge.doctor.running.operations import VARIABLES
from gpuforge.errors import GpuforgeError
from gpuforge.facts import Artifact
from gpuforge.facts.modules import main_names
from gpuforge.facts.origins import source_of
from gpuforge.gpu.frameworks import is_vendor_package
from gpuforge.gpu.registry import versioned_driver
from gpuforge.install.environment import Environment
from gpuforge.machines.detect import detect

_SECONDS = 600  # a first import may compile, or read gigabytes from a slow disk
_AT_ONCE = 4


def check_imports(environment: Environment, names: Sequence[str], no_deps: bool) -> list[str]:
    """Import the packages, and return the modules that loaded. Raise if one fails."""
    jobs = {}
    for artifact in environment.read_only(names):
        modules = [] if is_vendor_package(artifact.name) else main_names(artifact)
        if modules:
            # An extension has no run path to torch, and its users import torch first.
            is_extension = environment.target.torch and any(binary.torch_abi for binary in artifact.binaries)
            jobs[artifact] = ["torch", *modules] if is_extension else modules
    python = Interpreter(environment.prefix, _SECONDS, VARIABLES, (), program=environment.target.python)
    pool = ThreadPoolExecutor(min(_AT_ONCE, len(os.sched_getaffinity(0))))
    try:
        observations = dict(zip(jobs, pool.map(python.observe, jobs.values()), strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        python.stop()  # after Ctrl-C, some are still running
    imported = []
    for artifact, seen in observations.items():
        module = jobs[artifact][-1]
        if seen.imported:
            imported += main_names(artifact)
        elif _lacks_only_a_gpu(seen):
            offline.warn(
                f"{module} cannot be imported without a GPU's driver, so that was not tried to the end."
            )
        elif no_deps and (missing := _missing_requirement(seen, artifact)):
            offline.warn(f"{module} cannot be imported until {missing} is installed (--no-deps).")
        else:
            raise GpuforgeError(f"`import {module}` {_failure(seen)}", _next_step(seen, artifact))
    return imported


def _failure(seen: ProcessReport) -> str:
    if not seen.errors:
        return f"{seen.ending}: {seen.output.strip()[-500:]}".removesuffix(": ")
    error = seen.errors[0]
    place = next((f" in {path}:{line}" for path, line in error.frames if path.startswith("/")), "")
    return f"raises {error.kind}{place}: {error.text}"


def _missing_requirement(seen: ProcessReport, artifact: Artifact) -> str:
    """Return the top-level module that the import has not found, unless it is the package's own."""
    error = seen.errors[0] if seen.errors else None
    if not error or error.kind != "ModuleNotFoundError":
        return ""
    module = (error.module or error.name).partition(".")[0]
    return "" if module in main_names(artifact) else module


def _next_step(seen: ProcessReport, artifact: Artifact) -> str:
    name, source = artifact.name, source_of(artifact)
    if missing := _missing_requirement(seen, artifact):
        return f"{name} may need {missing} without saying so. Name the package that has it as well."
    is_folder = source and Path(source).is_dir()
    step = f"Correct that in {source}, and run this again" if is_folder else f"Try another version of {name}"
    return f"{step}. `gpuforge doctor --run` checks the rest of the environment."


def _lacks_only_a_gpu(seen: ProcessReport) -> bool:
    """Return whether an import fails as it must on a machine with no GPU, such as a login node."""
    if not seen.errors or detect().machine.gpus:
        return False
    for error in seen.errors:
        if library := re.search(r"([\w.+-]+): cannot open shared object", error.text):
            return bool(versioned_driver().own_libraries.fullmatch(library[1]))
    is_of_linking = any("undefined symbol" in error.text or error.name for error in seen.errors)
    return not is_of_linking and any(ABOUT_THE_GPU.search(error.text) for error in seen.errors)
