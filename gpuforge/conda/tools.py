"""Finds the programs that gpuforge runs, and fetches those that the machine lacks."""

import logging
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from packaging.specifiers import SpecifierSet

from gpuforge.errors import GpuforgeError
from gpuforge.util.cache import cache_folder
from gpuforge.util.locks import lock
from gpuforge.util.platforms import processor

PINS = {
    "rattler-build": "0.63",
    "conda-build": "26.3",
    "conda": "26",
    "micromamba": "2",
    "bwrap": "0.11",
    "uv": "0",
    "patchelf": "0",
    "cargo": "1",
}
# The versions that serve as well as the pinned one. Of the other programs, only the pinned release does.
_SUPPORTED = {
    "conda": ">=23.10",  # which made libmamba its solver
    "micromamba": ">=2",
    "bwrap": ">=0.4",
    "uv": ">=0.7",  # for pylock.toml
    "patchelf": ">=0.14.5,!=0.18.*",  # auditwheel refuses older ones, and 0.18 damages libraries
    "cargo": ">=1.85",  # for crates of the 2024 edition
}
_PACKAGES = {"bwrap": "bubblewrap", "cargo": "rust"}  # where the package is not named after its program
_VERSION_SECONDS = 60


def program(name: str, fits: Callable[[Path], bool] | None = None) -> str:
    """Return the user's own program if its version is supported, or else the pinned one in gpuforge's cache.

    `fits` takes the place of asking the program for its version.
    """
    for folder in (*os.get_exec_path(), str(Path(sys.executable).parent)):
        if candidate := shutil.which(name, path=folder):
            path = Path(candidate).resolve()
            if fits(path) if fits else _is_supported(candidate, path.stat().st_ctime_ns):
                return candidate
    return _tool_path(name, PINS[name])


def _supported_versions(name: str) -> str:
    return _SUPPORTED.get(name, f"=={PINS[name]}.*")


@cache
def _is_supported(path: str, changed: int) -> bool:
    """Return whether the program's --version is a supported one. `changed` is only part of the cache key."""
    try:
        output = subprocess.check_output(
            [path, "--version"], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=_VERSION_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return False
    version = re.search(rb"\d+(\.\d+)+", output)
    return version is not None and version[0].decode() in SpecifierSet(_supported_versions(Path(path).name))


def python(version: str) -> str:
    """Return conda-forge's Python of that version, from an environment that has nothing else."""
    return _tool_path("python", version)


def sysroot(platform: str, glibc: str) -> Path:
    """Return a folder with the C library of that platform."""
    return Path(_tool_path(f"sysroot_{platform}", glibc, f"{processor(platform)}-conda-linux-gnu/sysroot"))


def _tool_path(name: str, version: str, wanted: str = "") -> str:
    """Return the path of a program, or of `wanted`, after fetching its package into the cache if need be."""
    prefix = cache_folder() / "tools" / f"{name}-{version}"
    # An environment cannot be renamed into place, so a file written last says that it is whole.
    marker, path = prefix / ".complete", prefix / (wanted or f"bin/{name}")
    if not (marker.exists() and path.exists()):
        with lock(prefix.with_name(f"{name}.lock")):
            if not (marker.exists() and path.exists()):
                _install(name, version, prefix)
                marker.touch()
    return str(path)


def _install(name: str, version: str, prefix: Path) -> None:
    """Make a new environment at `prefix` with that package from conda-forge."""
    from gpuforge.conda import solver  # slow to load

    logging.getLogger(__name__).info("fetching %s %s from conda-forge into %s", name, version, prefix)
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        solver.install(["conda-forge"], [f"{_PACKAGES.get(name, name)} {version}.*"], prefix)
    except GpuforgeError as error:
        wanted = f"{name} {_supported_versions(name) if name in PINS else version}"
        raise GpuforgeError(
            f"{wanted} is not on PATH, and it could not be fetched: {error.cause}",
            f"Check the network, or put {wanted} on PATH yourself.",
        ) from None
