"""Fetches the compilers for a target into the cache, and gives commands their variables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuforge.toolchain.target import Target


@dataclass(frozen=True)
class Toolchain:
    """A conda environment in gpuforge's cache, whose compilers build for one target."""

    target: Target
    prefix: Path
    description: str  # such as "CUDA 12.8, gcc 12.4, for sm_90"
    readable: tuple[Path, ...]  # what a sandbox must show, the target's environment included
    writable: tuple[Path, ...]
    library_folders: tuple[Path, ...]  # where the linker finds libraries

    def variables(self, base: Mapping[str, str], for_build: bool = True) -> dict[str, str]:
        """Return all the variables for a command, given the user's.

        In a build, torch reports the target's GPU whatever this machine has.
        """
        raise NotImplementedError


def toolchain_for(target: Target, libraries: Sequence[str] = ()) -> Toolchain:
    """Return the toolchain for a target, with these conda packages added. It is fetched only once."""
    raise NotImplementedError
