"""Dependencies that a project brings along as git submodules or through FetchContent."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuforge.facts.known_packages import KnownPackage, known_packages, known_provider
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


def cmake_names() -> dict[str, str]:
    """Return the CMake package of each known repository that goes by another name."""
    return {
        repository: package.provides["cmake"][0]
        for package in known_packages().values()
        for repository in package.provides.get("repository", ())
        if repository != package.provides["cmake"][0]
    }
