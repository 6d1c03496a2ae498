"""Turns the user's -c arguments into the channels that builders and solvers get."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuforge.errors import BadInput
from gpuforge.util.secrets import remember_address
from gpuforge.util.text import without_secrets


def channel_names(channels: Sequence[str] | None) -> tuple[str, ...]:
    """Return the channels, with each folder as a URL. A builder would take a relative path for a name."""
    names = []
    for channel in channels or ["conda-forge"]:
        remember_address(channel)
        folder = Path(channel).expanduser()
        if (folder / "noarch").is_dir():
            names.append(folder.resolve().as_uri())
        elif channel.startswith(("/", ".", "~")):
            cause = "it has no noarch/" if folder.is_dir() else "there is no such folder"
            raise BadInput(f"{channel} is not a conda channel: {cause}", "Check the path, or build it first.")
        else:
            names.append(channel)
    return tuple(names)


def with_conda_forge(channels: Sequence[str] | None) -> list[str]:
    """Add conda-forge where only folders are named, since a project's own channel lacks its dependencies."""
    given = list(channels or ())
    if all(Path(channel).expanduser().is_dir() for channel in given):
        given.append("conda-forge")
    return given


def is_channel(folder: Path) -> bool:
    return (folder / "noarch/repodata.json").exists()


def show_channels(channels: Iterable[str]) -> str:
    """Return the channels as a message names them, with no password or token."""
    return " and ".join(map(without_secrets, channels))
