"""The `run` verb."""

import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from gpuforge.errors import BadInput
from gpuforge.gpu.registry import project_hardware, vendors
from gpuforge.project import nearest_settings
from gpuforge.toolchain.target import read_target
from gpuforge.toolchain.tools import toolchain_for


def run_command(
    command: Sequence[str],
    environment: Path | None,
    gpu: str | None,
    driver: str | None,
    libraries: Sequence[str],
    channels: Sequence[str],
    replace_process: bool,
) -> int:
    """Run a command with the environment's toolchain, and return its exit status."""
    if not command:
        raise BadInput("there is no command to run", "Give one, as in `gpuforge run -- python train.py`.")
    with project_hardware(nearest_settings(Path())):
        target = read_target(environment, gpu, driver, channels)
        if libraries:
            from gpuforge.toolchain.choice import libraries_to_fetch  # slow to load

            libraries = libraries_to_fetch(target, libraries)
        toolchain = toolchain_for(target, libraries)
    variables = toolchain.variables(os.environ, for_build=False)
    has_torchs = target.torch and target.torch.toolkit_release
    has_runtime = toolchain.needs.toolkit_folders or target.runtime_folders or has_torchs
    if libraries or (target.vendor and not has_runtime):
        # Only the toolchain has these. It comes last, so that it hides nothing on the user's own path.
        folders = [variables.get("LD_LIBRARY_PATH"), *map(str, toolchain.library_folders)]
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    if not shutil.which(command[0], path=variables["PATH"]):
        for vendor in vendors():
            if command[0] == vendor.patterns.compiler:
                raise BadInput(
                    f"{command[0]} is given only for {vendor.name} GPUs, and the target has none",
                    "Name the GPUs that the code is for with --gpu.",
                )
        raise BadInput(
            f"'{command[0]}' is not a program in {target.prefix} or on PATH",
            "Give the program and each argument as separate words, as in `gpuforge run -- python train.py`.",
        )
    if replace_process:
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvpe(command[0], list(command), variables)
    return subprocess.call(command, env=variables)
