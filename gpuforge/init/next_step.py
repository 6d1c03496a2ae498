"""The command that `init` gives for building what it has written."""

import shlex
from collections.abc import Sequence

from gpuforge.conda.offline import fall_back_to_cache
from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.plan.builds import make_plan
from gpuforge.plan.torches import torch_source
from gpuforge.project import SETTINGS, Project, listed_channels
from gpuforge.util.text import read_text, without_secrets


def next_step(project: Project, channels: Sequence[str]) -> tuple[str, list[str]]:
    """Return the command that builds the project from its folder, and notes on its torches."""
    words = ["gpuforge", "build", "--fix"]
    if not _are_listed(project):
        words += [f"--channel={without_secrets(name)}" for name in channels]
    for recipe in project.chosen_recipes:
        words += ["--recipe", project.relative(recipe.parent if recipe.name == "recipe.yaml" else recipe)]
    words += [f"--variant-config={project.relative(path)}" for path in project.variant_configs]
    try:
        needs_wheels, notes = _check_torches(project)
    except GpuforgeError as error:  # the files are written, and an update may have left conflicts in them
        needs_wheels, notes = False, [f"It is not known whether the build needs --wheels: {error.cause}"]
    if needs_wheels:
        words.append("--wheels")
    return shlex.join(words), notes


def _are_listed(project: Project) -> bool:
    """Return whether a build would take the project's channels from its settings."""
    try:
        return listed_channels(project.settings) == tuple(map(without_secrets, project.channels))
    except BadInput:  # an update may have left conflicts in the file
        return False


def _check_torches(project: Project) -> tuple[bool, list[str]]:
    """Return whether some build takes its torch from pip, and so gives only a wheel, with notes on that."""
    if not any("torch" in read_text(recipe, project.relative(recipe)) for recipe in project.recipes):
        return False, []
    with fall_back_to_cache():
        builds = [build for build in make_plan(project).builds if build.torch_specs and not build.on_request]
        sources = [torch_source(build) for build in builds]
    if sources and all(source.place == "nowhere" for source in sources):
        return False, [
            f"Nothing can be built until you choose another torch, CUDA or Python: {sources[0].reason}."
        ]
    from_pip = sum(source.place == "pip" for source in sources)
    if not from_pip:
        return False, []
    note = f"pip's torch is used in {from_pip} of {len(sources)} builds. Those give only wheels."
    if not project.wheels:
        note += f" For the workflow to build them, put wheels = true at the top of {SETTINGS}."
    return True, [note]
