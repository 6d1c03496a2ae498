"""Builds a wheel from a project's sources, with an environment's own Python and torch."""

from gpuforge.install.source.building import build_editable, build_wheel, metadata_of
from gpuforge.install.source.metadata import Metadata
from gpuforge.install.source.opening import Source, open_source
from gpuforge.install.source.progress import Progress, UnitsDone, log_progress

__all__ = [
    "Metadata",
    "Progress",
    "Source",
    "UnitsDone",
    "build_editable",
    "build_wheel",
    "log_progress",
    "metadata_of",
    "open_source",
]
