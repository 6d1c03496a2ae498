"""What `split` gives a program or the command line."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SplitFile:
    """One file, and why it is in its output."""

    path: str
    reason: str


@dataclass(frozen=True)
class SplitOutput:
    """One package of the split recipe."""

    name: str
    requires: tuple[str, ...]  # other outputs, and then its own run dependencies
    files: tuple[SplitFile, ...]
    note: str = ""  # why it exists, if it has no files


@dataclass(frozen=True)
class CoreLink:
    """An optional part that the core itself cannot load without."""

    part: str  # torch, jax, rpc, rdma or mpi
    file: str
    reason: str
    switch: str  # the project's option for it, or nothing
    variants: tuple[str, ...]  # how the build strings start, if the switch becomes a variant


@dataclass(frozen=True)
class Split:
    """The result of `split`."""

    package: str
    outputs: tuple[SplitOutput, ...]  # none, if there is nothing to split off
    core_links: tuple[CoreLink, ...]
    changed: tuple[str, ...]  # the files that were written or removed, or that a dry run would
    saved: Path | None  # a folder with those files as they were, unless nothing was written
    notes: tuple[str, ...]
