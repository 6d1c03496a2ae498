"""Builds a project, and tries again with what a failure shows to be missing."""

from dataclasses import dataclass
from pathlib import Path

from gpuforge.install.source.metadata import Metadata
from gpuforge.install.source.opening import Source
from gpuforge.install.source.progress import Progress, log_progress
from gpuforge.toolchain import Toolchain
from gpuforge.toolchain.target import Target


@dataclass(frozen=True)
class BuildPlan:
    """What a build would do."""

    is_native: bool  # whether there is anything to compile
    uses_gpu: bool  # whether that needs the GPU's toolkit
    build_requires: tuple[str, ...]
    jobs: int


def plan(source: Source, target: Target) -> BuildPlan:
    """Return what a build would do. This runs and fetches nothing."""
    raise NotImplementedError


def metadata_of(source: Source, target: Target) -> Metadata:
    """Return the project's name, version and requirements, without compiling it."""
    raise NotImplementedError


def build_wheel(source: Source, target: Target, progress: Progress = log_progress) -> Path:
    """Return a portable wheel. It lies in the cache until the project's next build, so `keep` it."""
    raise NotImplementedError


def build_editable(
    source: Source, target: Target, progress: Progress = log_progress
) -> tuple[Path, Toolchain | None]:
    """Build in the user's folder. Return the editable wheel (PEP 660), and its toolchain if it has one."""
    raise NotImplementedError
