"""A private folder for one build: a copy of its files, its variant, and a channel of what it needs."""

from dataclasses import dataclass
from pathlib import Path

from gpuforge.builders import Job
from gpuforge.builders.emulation import is_foreign
from gpuforge.builders.shims import shims_for
from gpuforge.conda.channel import Channel
from gpuforge.plan.builds import Build
from gpuforge.plan.history import History, lend_history
from gpuforge.util.folders import remove_folder


@dataclass(frozen=True)
class Workspace:
    folder: Path
    root: Path  # the project's, within the copy
    job: Job
    histories: list[History]


def make_workspace(build: Build, dist: Channel, folder: Path) -> Workspace:
    """Empty the folder, and fill it with all that the builder is given for this build."""
    remove_folder(folder)
    project = build.inputs.project
    root = build.inputs.copy_to(folder / "tree")
    histories = [
        lend_history(checkout, root / project.relative(checkout), folder / f"git-config-{number}")
        for number, checkout in enumerate(build.inputs.checkouts)
    ]

    config = folder / "variant.yaml"
    variant = {key: value for part in (*build.needs, build) for key, value in part.output.variant.items()}
    config.write_text(build.variants[0].to_yaml(variant), "utf-8")

    channel = Channel(folder / "out")
    channel.sync()
    for need in build.needs:
        if package := dist.packages.get(need.output.path):
            channel.add(package.path)
    for shim in shims_for(build.output, build.channels):
        channel.add(shim)
    recipe = root / project.relative(project.recipe)
    platform = build.platform if is_foreign(build.platform) else ""
    job = Job(
        build.output, build.variants[0], recipe, config, channel.folder, build.cuda, root, platform=platform
    )
    return Workspace(folder, root, job, histories)
