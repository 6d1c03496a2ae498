"""The options that several verbs share."""

from pathlib import Path
from typing import Annotated

import typer

from gpuforge.errors import BadInput, suggest
from gpuforge.project import Project, find_root

PLATFORMS = ("linux-64", "linux-aarch64", "linux-ppc64le")

Selectors = Annotated[
    list[str] | None,
    typer.Argument(metavar="[SELECTOR]...", help="Globs over variant and package names.", show_default=False),
]
ProjectFolder = Annotated[Path, typer.Option("--project", "-C", help="The project, or any folder in it.")]
Dist = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="The channel to build into.", show_default="the project's dist/"),
]
Channels = Annotated[
    list[str] | None,
    typer.Option(
        "--channel", "-c", help="Where dependencies come from. Repeatable.", show_default="conda-forge"
    ),
]
TargetPlatform = Annotated[
    str | None, typer.Option(help="Such as linux-aarch64.", show_default="this machine's")
]
Update = Annotated[bool, typer.Option("--update", help="Also solve again, to find newer build dependencies.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def channel_names(channels: list[str] | None) -> tuple[str, ...]:
    """A folder becomes a URL, since builders run elsewhere and would take a relative one for a name."""
    found = []
    for channel in channels or ["conda-forge"]:
        folder = Path(channel).expanduser()
        if (folder / "noarch").is_dir():
            found.append(folder.resolve().as_uri())
        elif channel.startswith(("/", ".", "~")):
            raise BadInput(
                f"{channel} is not a conda channel: it has no noarch/", "Check the path, or build it first."
            )
        else:
            found.append(channel)
    return tuple(found)


def open_project(
    folder: Path, dist: Path | None, channels: list[str] | None, platform: str | None
) -> Project:
    root = find_root(folder)
    dist = (dist or root / "dist").resolve()
    if dist.exists() and not dist.is_dir():
        raise BadInput(f"{dist} is a file, not a channel", "Move it, or choose a folder with --output.")
    if platform and platform not in PLATFORMS:
        raise BadInput(f"--target-platform {platform} is not supported", suggest(platform, PLATFORMS))
    return Project(root, dist, channel_names(channels), platform)
