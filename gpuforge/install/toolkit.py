"""Finds out, before a plan is built, which toolkit compiles it and whether the result could load."""

import logging
from collections.abc import Sequence

from gpuforge.errors import GpuforgeError
from gpuforge.facts.built_for import BuiltFor, read_built_for
from gpuforge.gpu.frameworks import is_vendor_package
from gpuforge.install.candidates import Candidate
from gpuforge.install.source.needs import first_needs, runtime_caller
from gpuforge.toolchain.choice import ToolkitChoice, choose_toolkit, how_to_get_runtime
from gpuforge.toolchain.target import Target


def toolkit_for(added: Sequence[Candidate], target: Target) -> ToolkitChoice | None:
    """Return the toolkit that compiles some of the candidates, where the machine may have its own.

    Raise if there is none that fits, or if what it compiles would find no runtime.
    """
    if not (target.vendor and target.vendor.toolkit.system_folder):
        return None
    compiled = [candidate for candidate in added if _uses_toolkit(candidate, target)]
    if not (compiled and (toolkit := choose_toolkit(target))):
        return None
    may_bring_runtime = any(is_vendor_package(candidate.name) for candidate in added)
    if may_bring_runtime or not (step := how_to_get_runtime(target)):
        return toolkit
    for candidate in compiled:
        if candidate.source and (file := runtime_caller(candidate.source)):
            raise GpuforgeError(
                f"{candidate.name} {candidate.version} would not load here: {file} calls the "
                f"{toolkit.name} runtime, and none is installed",
                f"Nothing was changed. {step}",
            )
    logging.getLogger(__name__).warning(
        "No %s runtime is installed, so code that links it will not load. %s", toolkit.name, step
    )
    return toolkit


def _uses_toolkit(candidate: Candidate, target: Target) -> bool:
    """Return whether this run compiles it with a GPU toolkit. Before the build, that is a guess."""
    if candidate.origin != "built":
        return False
    if candidate.wheel:
        return bool((read_built_for(candidate.wheel.path) or BuiltFor()).backend)
    return candidate.source is not None and first_needs(candidate.source, target).compilers == "gpu"
