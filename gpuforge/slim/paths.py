"""Slims whatever a path holds: a library, a wheel, a conda package or an environment."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuforge.errors import BadInput
from gpuforge.facts import Binary
from gpuforge.facts.environments import is_environment, read_environment
from gpuforge.facts.folders import read_path
from gpuforge.gpu.arch import Arch
from gpuforge.gpu.registry import unknown_warnings
from gpuforge.slim.archives import ArchiveCopy
from gpuforge.slim.library import slim_file, unserved
from gpuforge.slim.results import Sizes, Slimmed, SlimmedFile
from gpuforge.util.resources import default_jobs


def slim_path(path: Path, gpus: Sequence[Arch], folder: Path | None) -> Slimmed:
    """With `folder`, a copy is written there. Without it, `path` must be an environment, which changes."""
    if unknown := unknown_warnings(gpus):  # a slip of the pen would remove the code that is needed
        raise BadInput(unknown[0], "Nothing was changed.")
    if not path.exists():
        raise BadInput(f"{path}: no such file or folder", "Check the path.")
    whole, lacking = None, []
    if is_environment(path):
        output = _copy_of_environment(path.resolve(), folder) if folder else path.resolve()
        binaries = [binary for one in read_environment(output) for binary in one.binaries if binary.code]
        files, lacking = _slim_environment(output, binaries, gpus), unserved(binaries, gpus)
    elif path.is_dir():
        raise BadInput(
            f"{path} is a folder, and no environment",
            "Give a library, a wheel, a conda package, or the folder that holds an environment's bin/.",
        )
    elif folder is None:
        raise BadInput(f"{path} is no environment, so it is not changed in place", "Give a folder with -o.")
    else:
        output, files, whole = _slim_one(path, gpus, folder)
    warnings = [f"nothing in it has code for {gpu}" for gpu in lacking]
    if all(file.left_alone for file in files):
        warnings.append("no GPU code could be removed")
    disk, compressed = _total([one.disk for one in files]), _total([one.compressed for one in files])
    return Slimmed(output, tuple(map(str, gpus)), tuple(files), whole or disk, compressed, tuple(warnings))


def _total(sizes: Sequence[Sizes]) -> Sizes:
    return Sizes(sum(one.before for one in sizes), sum(one.after for one in sizes))


def _slim_one(path: Path, gpus: Sequence[Arch], folder: Path) -> tuple[Path, list[SlimmedFile], Sizes | None]:
    """Return the copy, its binaries and, for an archive, its size."""
    (artifact,) = read_path(path)
    if not artifact.complete or (artifact.kind == "file" and artifact.errors):
        raise BadInput(f"{path}: {artifact.errors[0]}", "Check the path, or fetch or build the file again.")
    if artifact.kind != "file" and (lacking := unserved(artifact.binaries, gpus)):
        raise BadInput(
            f"{path.name} has no code for {' or '.join(lacking)}, and its copy's name would say otherwise",
            "Name only GPUs that it runs on. gpuforge audit lists its code.",
        )
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".slim-", dir=folder) as scratch:
        partial = Path(scratch, "partial")
        if artifact.kind == "file":
            output, sizes = _unused(folder, path.name), None
            files = [slim_file(path.name, path, partial, gpus)]
            if files[0].left_alone:
                shutil.copyfile(path, partial)
            shutil.copymode(path, partial)
        else:
            copy = ArchiveCopy(artifact, gpus, Path(scratch))
            output = _unused(folder, copy.name)
            copy.write(partial)
            files, sizes = copy.files, Sizes(path.stat().st_size, partial.stat().st_size)
        partial.rename(output)
    return output, files, sizes


def _unused(folder: Path, name: str) -> Path:
    if "/" in name:
        raise BadInput(f"the package's metadata names it {name}", "Build it again, with no / in that name.")
    if os.path.lexists(folder / name):
        raise BadInput(f"{folder / name} is there already", "Remove it, or give -o another folder.")
    return folder / name


def _copy_of_environment(prefix: Path, folder: Path) -> Path:
    if folder.resolve().is_relative_to(prefix):
        raise BadInput(f"{folder} lies within the environment", "Give -o a folder outside it.")
    return shutil.copytree(prefix, _unused(folder.resolve(), prefix.name), symlinks=True)


def _slim_environment(prefix: Path, binaries: Sequence[Binary], gpus: Sequence[Arch]) -> list[SlimmedFile]:
    holders = {binary.path for binary in binaries}
    # A virtual environment may also use the packages of the Python that it was made from.
    own = sorted(name for name in holders if (prefix / name).parent.resolve().is_relative_to(prefix))
    pool = ThreadPoolExecutor(default_jobs())
    try:
        return list(pool.map(lambda name: _replace(prefix, name, gpus), own))
    finally:
        pool.shutdown(cancel_futures=True)


def _replace(prefix: Path, name: str, gpus: Sequence[Arch]) -> SlimmedFile:
    """A rename leaves the file whole at every moment, and leaves its other links, as in a cache, alone."""
    path = prefix / name
    partial = path.with_name(f".{path.name}.slimming")
    try:
        result = slim_file(name, path, partial, gpus)
        if not result.left_alone:
            shutil.copymode(path, partial)
            partial.replace(path)
        return result
    finally:
        partial.unlink(missing_ok=True)
