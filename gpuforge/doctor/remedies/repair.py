"""`doctor --fix`: runs the environment's own installer, one fault at a time, and examines it again."""

import logging
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from gpuforge.conda.tools import program
from gpuforge.doctor.remedies.resolve import resolve
from gpuforge.doctor.results import Commands, Diagnosis, FixPlan, Repair
from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.facts.environments import read_environment
from gpuforge.loader.packages import is_pixi_environment
from gpuforge.machines.detect import Detected
from gpuforge.util.process import capture
from gpuforge.util.secrets import redact

_log = logging.getLogger(__name__)
_LINES_SHOWN = 15  # of an installer that fails


def repair(
    examine: Callable[[], Diagnosis],
    detected: Detected,
    channels: Sequence[str],
    confirm: Callable[[FixPlan], bool],
) -> Diagnosis:
    """Carry out each plan that is confirmed, and return the diagnosis of the environment as it then is."""
    repairs: list[Repair] = []
    offered: list[Commands] = []
    while True:
        # A fix can change what the next one must be, so each plan is made from a new examination.
        diagnosis, plans = resolve(examine(), detected, channels, thorough=True)
        diagnosis = replace(diagnosis, repairs=tuple(repairs))
        plan = next((plan for plan in plans if plan.commands not in offered), None)
        if not (plan and diagnosis.environment):
            return diagnosis
        prefix = diagnosis.environment.resolve()
        if is_pixi_environment(prefix):
            raise BadInput(
                f"pixi manages {prefix}, and would undo what another installer changes there",
                f"In the project's folder, run: {plan.command}",
            )
        offered.append(plan.commands)
        plan = replace(plan, commands=_runnable(plan.commands), undo_commands=_runnable(plan.undo_commands))
        if not confirm(plan):
            return diagnosis
        repairs.append(Repair(plan, _save_versions(prefix, plan)))
        _run(plan, replace(diagnosis, repairs=tuple(repairs)).undo)


def _runnable(commands: Commands) -> Commands:
    """Return the commands, with gpuforge's own uv or micromamba in place of one that is not on PATH."""
    runnable = []
    for installer, *arguments in commands:
        if "/" not in installer and installer != "gpuforge" and not shutil.which(installer):
            installer = program("uv" if installer == "uv" else "micromamba")
        runnable.append((installer, *arguments))
    return tuple(runnable)


def _save_versions(prefix: Path, plan: FixPlan) -> Path:
    """Write the list of installed versions into the environment, and return the file's path."""
    lines = [f"# What was installed before: {plan.command}"]
    lines += [f"# To go back: {plan.undo}"] if plan.undo else []
    for artifact in read_environment(prefix, lambda name: False):
        if artifact.kind == "conda":
            lines.append(f"# conda: {artifact.name}={artifact.version}={artifact.build}")
        elif artifact.name:
            lines.append(f"{artifact.name}=={artifact.version}")
    path = prefix / f"gpuforge-before-{datetime.now():%Y%m%d-%H%M%S-%f}.txt"
    try:
        path.write_text(redact("\n".join(lines)) + "\n", "utf-8")
    except OSError as error:
        raise BadInput(
            f"cannot write in {prefix} ({error.strerror}), so nothing was changed",
            "Run this as the environment's owner.",
        ) from None
    _log.info("saved the installed versions in %s", path)
    return path


def _run(plan: FixPlan, undo: str) -> None:
    for command in plan.commands:
        _log.info("running %s", redact(shlex.join(command)))
        if command[0] == "gpuforge":  # it shows a build's progress, and undoes its own failure
            if subprocess.run([sys.executable, "-P", "-m", *command], stdout=2).returncode:
                raise GpuforgeError(f"{shlex.join(command)} failed", "Its own message is above.")
            continue
        try:
            done = capture(command, os.environ | {"PIP_NO_INPUT": "1"})
            problem = "\n".join((done.stderr or done.stdout).splitlines()[-_LINES_SHOWN:])
            if not done.returncode:
                continue
        except OSError as error:
            problem = str(error)
        way_back = f" To undo what it may have changed, run: {undo}" if undo else ""
        raise GpuforgeError(
            f"{shlex.join(command)} failed:\n{problem}", f"Fix that, and try again.{way_back}"
        )
