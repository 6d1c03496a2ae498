"""Finds the programs that gpuforge runs, and fetches those that the machine lacks."""

import fcntl
import logging
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from gpuforge.errors import GpuforgeError
from gpuforge.util.cache import cache_folder
from gpuforge.util.platforms import processor

PINS = {
    "rattler-build": "0.63",
    "conda-build": "26.3",
    "conda": "26",
    "micromamba": "2",
    "bwrap": "0.11",
    "uv": "0",
    "auditwheel": "6",
    "patchelf": "0",
}
_PACKAGES = {"bwrap": "bubblewrap"}  # where the package is not named after its program


def program(name: str, fits: Callable[[Path], bool] = Path.exists) -> str:
    """The user's own if there is one that fits, or else the pinned release in gpuforge's cache."""
    search = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
    if (found := shutil.which(name, path=search)) and fits(Path(found).resolve()):
        return found
    return _fetched(name, PINS[name])


def python(version: str) -> str:
    """Return conda-forge's Python of that version, from an environment that has nothing else."""
    return _fetched("python", version)


def sysroot(platform: str, glibc: str) -> Path:
    """Return a folder with the C library of that platform."""
    return Path(_fetched(f"sysroot_{platform}", glibc, f"{processor(platform)}-conda-linux-gnu/sysroot"))


def _fetched(name: str, version: str, wanted: str = "") -> str:
    prefix = cache_folder() / "tools" / f"{name}-{version}"
    # An environment cannot be renamed into place, so a file written last says that it is whole.
    whole, path = prefix / ".complete", prefix / (wanted or f"bin/{name}")
    if not (whole.exists() and path.exists()):
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with prefix.with_name(f"{name}.lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (whole.exists() and path.exists()):
                _fetch(name, version, prefix)
                whole.touch()
    return str(path)


def _fetch(name: str, version: str, prefix: Path) -> None:
    from gpuforge.conda import solver  # slow to load

    logging.getLogger(__name__).info("fetching %s %s from conda-forge into %s", name, version, prefix)
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        solver.install(["conda-forge"], [f"{_PACKAGES.get(name, name)} {version}.*"], prefix)
    except GpuforgeError as error:
        raise GpuforgeError(
            f"{name} is not on PATH, and it could not be fetched: {error.cause}",
            f"Check the network, or put {name} on PATH yourself.",
        ) from None
