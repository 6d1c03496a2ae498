"""Refuses a wheel that the backend calls a success, but that is not what was asked for."""

import hashlib
import zipfile
from pathlib import Path

from gpuforge.build.caches import compiled_units
from gpuforge.errors import GpuforgeError
from gpuforge.facts import Artifact
from gpuforge.facts.archives import read_archive
from gpuforge.install.source.backend import is_sandboxed
from gpuforge.install.source.needs import Needs, own_gpu_sources
from gpuforge.install.source.workspace import Workspace
from gpuforge.toolchain.needs import GCC
from gpuforge.util.digest import file_digest

# gcc's start-up files put this into the .comment section of all that it links.
_OWN_COMPILER = f"GCC: (conda-forge gcc {GCC}.".encode()


def check_wheel(wheel: Path, workspace: Workspace, needs: Needs) -> None:
    artifact = read_archive(wheel)
    if needs.network or not is_sandboxed(needs):
        _check_compiled_here(wheel, artifact, workspace)
    if not is_sandboxed(needs):
        _check_used_own_toolkit(workspace)
    if needs.compilers == "gpu" and workspace.target.architectures:
        _check_has_kernels(artifact, workspace)


def _check_compiled_here(wheel: Path, artifact: Artifact, workspace: Workspace) -> None:
    """Refuse binaries that neither the toolchain has made nor the sources hold.

    A build that compiles may add a downloaded library, which is judged later. But one on torch's C++ ABI
    would pass for a build against this torch.
    """
    source = workspace.source
    calls = workspace.statistics.read_text("latin-1")
    has_compiled = compiled_units(workspace.statistics) or "called_for_link" in calls
    suspects = [binary for binary in artifact.binaries if not has_compiled or binary.torch_abi == "unstable"]
    names = {binary.name for binary in suspects}
    shipped = {file_digest(source.top_folder / file) for file in source.files if file.name in names}
    with zipfile.ZipFile(wheel) as archive:
        for binary in suspects:
            content = archive.read(binary.path)
            if hashlib.sha256(content).hexdigest() in shipped or (has_compiled and _OWN_COMPILER in content):
                continue
            nothing = "" if has_compiled else "compiled nothing, and "
            raise GpuforgeError(
                f"the build of {source.label} {nothing}took {binary.name} from elsewhere\n"
                f"Full log: {workspace.log}",
                "Set the project's variable that forces a build, if it has one. Or give the URL of its "
                "prebuilt wheel, so that it is checked first.",
            )


def _check_used_own_toolkit(workspace: Workspace) -> None:
    """Refuse a build that has run the machine's nvcc by its path, which only the sandbox prevents."""
    # The toolchain's nvcc keeps its host compiles from ccache, so these are another's.
    if ".cudafe1.cpp\n" in workspace.statistics.read_text("latin-1"):
        raise GpuforgeError(
            f"the build of {workspace.source.label} has used an nvcc other than this environment's\n"
            f"Full log: {workspace.log}",
            "Change the path in its build files to $CUDA_HOME/bin/nvcc, and install that folder.",
        )


def _check_has_kernels(artifact: Artifact, workspace: Workspace) -> None:
    """Refuse a wheel that has the project's kernels neither as GPU code nor as sources for run time."""
    kernels = own_gpu_sources(workspace.source)
    members = {Path(member).name for member in artifact.members}
    if not kernels or any(binary.code.archs for binary in artifact.binaries):
        return
    if any(kernel.name in members for kernel in kernels) or any(name.endswith(".ptx") for name in members):
        return
    raise GpuforgeError(
        f"{workspace.source.label} has kernels such as {kernels[0]}, and its build compiled none of them\n"
        f"Full log: {workspace.log}",
        "Set the variable that turns its GPU code on, as its instructions name it, and run this again. "
        "For a build without GPU code, use pip.",
    )
