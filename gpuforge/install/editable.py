"""`install -e`: builds a project in its own folder (PEP 660)."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpuforge.errors import BadInput
from gpuforge.facts import LIBRARY_NAME
from gpuforge.facts.editable import code_files, editable_sources
from gpuforge.facts.environments import is_environment
from gpuforge.install.portable import make_portable
from gpuforge.install.relinking import Linked, read_linked
from gpuforge.install.source import Progress, Source, build_editable, log_progress
from gpuforge.pypi.wheel_file import unpack_wheel
from gpuforge.toolchain.target import Target
from gpuforge.util.cache import cache_folder


def editable_wheel(source: Source, target: Target, progress: Progress = log_progress) -> Path:
    """Build the project in place, and return the wheel that leads to it."""
    if source.sha256 or source.commit:
        raise BadInput(
            f"-e takes a folder, and {source.spec} is none", "Clone or unpack it, and give the folder."
        )
    before = _libraries(source.folder)
    wheel, toolchain = build_editable(source, target, progress)
    if not toolchain:
        return wheel
    changed = {file for file, time in _libraries(source.folder).items() if before.get(file) != time}
    in_place = list(_built_in_place(wheel, changed, target))
    return make_portable(wheel, target, toolchain, str(source.folder), source.identity, in_place)


def _libraries(project: Path) -> dict[Path, int]:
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


def _built_in_place(wheel: Path, changed: set[Path], target: Target) -> Iterator[Linked]:
    """Yield the project's binaries that this build or an earlier one has made, and none that came with it."""
    with tempfile.TemporaryDirectory() as scratch:
        unpack_wheel(wheel, Path(scratch))
        exposed = editable_sources(list(Path(scratch).iterdir())).values()
    files = {file for source in exposed for file in code_files(source) if LIBRARY_NAME.search(file.name)}
    for linked in read_linked({file: file for file in sorted(files | changed)}):
        searched = [Path(entry) for entry in linked.binary.runpath]
        ours = (cache_folder(), target.prefix.resolve())
        if linked.file in changed or any(folder.is_relative_to(top) for folder in searched for top in ours):
            yield linked
