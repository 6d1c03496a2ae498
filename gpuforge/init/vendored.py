"""Dependencies that a project brings along as git submodules or through FetchContent."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuforge.init.cmake import Command
from gpuforge.recipes.known_packages import KnownPackage, known_packages, known_provider
from gpuforge.util import git
from gpuforge.util.text import without_secrets


@dataclass(frozen=True)
class Submodule:
    folder: Path
    package: KnownPackage | None  # conda-forge's build of it


def missing_submodules(root: Path) -> list[Submodule]:
    """Return the submodules of the project's repository that are not checked out."""
    top = git.top_folder(root) or root
    listing = git.ask(top, "config", "--file", ".gitmodules", "--null", "--list").split("\0")
    settings = {key: value for key, _, value in (entry.partition("\n") for entry in listing)}
    missing = []
    for key, path in settings.items():
        folder = top / path
        if key.endswith(".path") and not any(folder.glob("*")):
            address = settings.get(f"{key.removesuffix('path')}url", path)
            name = address.rstrip("/").removesuffix(".git").rpartition("/")[2]
            missing.append(Submodule(folder, known_provider("repository", name)))
    return missing


def including_from(folder: str, commands: Sequence[Command]) -> Command | None:
    """Return the first include() of a file in the folder."""
    includes = (command for command in commands if command.name == "include" and command.args)
    return next((command for command in includes if f"/{folder}/" in f"/{command.args[0]}"), None)


def checkout_command(root: Path, submodules: Sequence[Submodule]) -> str:
    return shlex.join(
        [
            "git",
            "submodule",
            "update",
            "--init",
            "--recursive",
            *(os.path.relpath(submodule.folder, root) for submodule in submodules),
        ]
    )


def fetch_advice(name: str, address: str, revision: str) -> str:
    """Return the way to supply a FetchContent dependency that conda-forge lacks."""
    folder, address = f"fetched/{name.lower()}", without_secrets(address)
    if not revision:
        return f"Put the files of {address} in {folder}."
    add = shlex.join(["git", "submodule", "add", address, folder])
    return f"Check it out with: {add} && {shlex.join(['git', '-C', folder, 'checkout', revision])}"


def fetched_package(command: Command, root: Path, notes: list[str]) -> KnownPackage | None:
    """Return conda-forge's package for a FetchContent_Declare() that would download."""
    address = command.after("GIT_REPOSITORY") or command.after("URL")
    if not command.args or "://" not in address or (root / "fetched" / command.args[0].lower()).is_dir():
        return None
    name = command.args[0]
    known = known_provider("repository", name)
    if known:
        notes.append(f"{command.where}: {name} comes from conda-forge's {known.name}, not from a download.")
    else:
        advice = fetch_advice(name, address, command.after("GIT_TAG"))
        notes.append(
            f"{command.where}: builds download nothing. Unless --fix finds a package for {name}: {advice}"
        )
    return known


def cmake_names() -> dict[str, str]:
    """Return the CMake package of each known repository that goes by another name."""
    return {
        repository: package.provides["cmake"][0]
        for package in known_packages().values()
        for repository in package.provides.get("repository", ())
        if repository != package.provides["cmake"][0]
    }
