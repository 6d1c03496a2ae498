"""Finds what a build in the project's own folder (PEP 660) has left there."""

import os
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from gpuforge.facts import LIBRARY_NAME
from gpuforge.facts.editable import code_files, editable_sources
from gpuforge.facts.environments import is_environment
from gpuforge.install.relinking import Linked, read_linked
from gpuforge.pypi.wheel_file import unpack_wheel
from gpuforge.toolchain.target import Target
from gpuforge.util.cache import cache_folder


def libraries_in(project: Path) -> dict[Path, int]:
    """Return when each shared library in the project last changed, outside build trees and environments."""
    times = {}
    for top, folders, names in os.walk(project):
        folders[:] = [
            name
            for name in folders
            if not (name.startswith(".") or name == "build" or is_environment(Path(top, name)))
        ]
        for file in (Path(top, name) for name in names if LIBRARY_NAME.search(name)):
            times[file] = file.lstat().st_ctime_ns
    return times


def exposed_by(wheel: Path) -> list[Path]:
    """Return the packages and modules that an editable wheel lets Python import."""
    with tempfile.TemporaryDirectory() as scratch:
        unpack_wheel(wheel, Path(scratch))
        return list(editable_sources(list(Path(scratch).iterdir())).values())


def built_in_place(exposed: Collection[Path], changed: set[Path], target: Target) -> Iterator[Linked]:
    """Yield the project's binaries that this build or an earlier one has made, and none that came with it."""
    files = {file for source in exposed for file in code_files(source) if LIBRARY_NAME.search(file.name)}
    for linked in read_linked({file: file for file in sorted(files | changed)}):
        searched = [Path(entry) for entry in linked.binary.runpath]
        ours = (cache_folder(), target.prefix.resolve())
        if linked.file in changed or any(folder.is_relative_to(top) for folder in searched for top in ours):
            yield linked
