"""The `slim` verb."""

from collections.abc import Sequence
from pathlib import Path

from gpuforge.errors import BadInput
from gpuforge.gpu.registry import project_hardware
from gpuforge.machines import describe
from gpuforge.project import nearest_settings
from gpuforge.slim.paths import slim_path
from gpuforge.slim.results import Slimmed


def run_slim(path: Path, gpu_names: Sequence[str], output: Path | None) -> Slimmed:
    """Look up the named GPUs, and keep only their code in what the path holds."""
    with project_hardware(nearest_settings(Path())):
        gpus = describe(",".join(gpu_names), "none", None).gpus
        if not gpus:
            raise BadInput("no GPU is named", "Give --gpu a list such as h100,gfx942.")
        return slim_path(path, gpus, output)
