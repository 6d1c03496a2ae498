"""Refuses a wheel that the backend calls a success, but that is not what was asked for."""

import hashlib
import zipfile
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from gpuforge.build.caches import compiled_units
from gpuforge.conda import offline
from gpuforge.errors import GpuforgeError
from gpuforge.facts import Artifact, Binary
from gpuforge.facts.archives import read_archive
from gpuforge.facts.members import read_members
from gpuforge.install.source.backend import is_sandboxed
from gpuforge.install.source.needs import Needs, own_gpu_sources
from gpuforge.install.source.workspace import Workspace
from gpuforge.toolchain.needs import GCC
from gpuforge.util.digest import file_digest

# gcc's start-up files put this into the .comment section of all that it links.
_OWN_COMPILER = f"GCC: (conda-forge gcc {GCC}.".encode()
_GPU_CODE = (".ptx", ".cubin", ".fatbin", ".hsaco")


def check_wheel(wheel: Path, workspace: Workspace, needs: Needs) -> None:
    artifact = read_archive(wheel)
    if needs.network or not is_sandboxed(needs):
        with zipfile.ZipFile(wheel) as archive:
            _check_compiled_here(artifact.binaries, archive.read, workspace, _has_compiled(workspace))
    if not is_sandboxed(needs):
        _check_used_own_toolkit(workspace)
    if kernel := _missing_kernel(artifact.binaries, artifact.members, workspace, needs):
        raise _no_kernels(kernel, workspace)


def check_editable(
    wheel: Path,
    workspace: Workspace,
    needs: Needs,
    exposed: Collection[Path],
    libraries: Collection[Path],
    changed: Collection[Path],
) -> None:
    """Check an editable wheel, with the packages that it exposes and the project's libraries."""
    packed, in_place = read_archive(wheel), Artifact("", "file")
    read_members(in_place, Path("/"), map(str, libraries))
    if needs.network or not is_sandboxed(needs):
        # A backend may keep its build tree in the project, and then have nothing left to compile.
        with zipfile.ZipFile(wheel) as archive:
            _check_compiled_here(packed.binaries, archive.read, workspace, has_compiled=True)
        new = [binary for binary in in_place.binaries if Path(binary.path) in changed]
        _check_compiled_here(new, lambda path: Path(path).read_bytes(), workspace, has_compiled=True)
    if not is_sandboxed(needs):
        _check_used_own_toolkit(workspace)
    binaries = [*packed.binaries, *in_place.binaries]
    members = [*packed.members, *(str(file) for folder in exposed for file in folder.rglob("*"))]
    if kernel := _missing_kernel(binaries, members, workspace, needs):
        if binaries:
            raise _no_kernels(kernel, workspace)
        # Its binaries may be in a build tree, or it may compile the project's files at run time.
        if not _has_compiled(workspace):
            offline.warn(f"{workspace.source.label} has kernels such as {kernel}, and nothing was compiled.")


def _has_compiled(workspace: Workspace) -> bool:
    calls = workspace.statistics.read_text("latin-1")
    return bool(compiled_units(workspace.statistics)) or "called_for_link" in calls


def _check_compiled_here(
    binaries: Sequence[Binary], read: Callable[[str], bytes], workspace: Workspace, has_compiled: bool
) -> None:
    """Refuse binaries that neither the toolchain has made nor the sources hold.

    A build that compiles may add a downloaded library, which is judged later. But one on torch's C++ ABI
    would pass for a build against this torch.
    """
    source = workspace.source
    suspects = [binary for binary in binaries if not has_compiled or binary.torch_abi == "unstable"]
    names = {binary.name for binary in suspects}
    shipped = {file_digest(source.top_folder / file) for file in source.files if file.name in names}
    for binary in suspects:
        content = read(binary.path)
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


def _missing_kernel(
    binaries: Iterable[Binary], members: Iterable[str], workspace: Workspace, needs: Needs
) -> Path | None:
    """Return one of the project's kernels, if they are there neither as GPU code nor as sources."""
    if needs.compilers != "gpu" or not workspace.target.architectures:
        return None
    kernels = own_gpu_sources(workspace.source)
    names = {Path(member).name for member in members}
    if not kernels or any(binary.code.archs for binary in binaries):
        return None
    if any(kernel.name in names for kernel in kernels) or any(name.endswith(_GPU_CODE) for name in names):
        return None
    return kernels[0]


def _no_kernels(kernel: Path, workspace: Workspace) -> GpuforgeError:
    return GpuforgeError(
        f"{workspace.source.label} has kernels such as {kernel}, and its build compiled none of them\n"
        f"Full log: {workspace.log}",
        "Set the variable that turns its GPU code on, as its instructions name it, and run this again. "
        "For a build without GPU code, use pip.",
    )
