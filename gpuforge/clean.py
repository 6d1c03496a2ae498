"""`gpuforge clean`: measures the cache, and frees what no project uses.

Only names that gpuforge gives are touched, since GPUFORGE_CACHE may be a folder with other files too.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from gpuforge.util.cache import BUILDS, CACHE_LOCK, KEPT_WHEELS, OWNER, cache_folder
from gpuforge.util.folders import remove_folder
from gpuforge.util.locks import lock_beside, try_lock

IDLE_DAYS = 30
_PROJECTS = "work"
_BUILD_FOLDER = r".+-[0-9a-f]{8}_{8,}"
_DIGEST = r"[0-9a-f]{16,}(\.json)?"
# The parts that all projects share. These are freed entry by entry, where the entry's name matches.
_BY_ENTRY = {
    "tools": r".+",
    "rattler/pkgs": r".+(?<!\.lock)",
    "packages": _DIGEST,
    "files": _DIGEST,
    "renders": _DIGEST,
    "solves": _DIGEST,
    "wheel-facts": _DIGEST,
    "environments": _DIGEST,
    "checksums": _DIGEST,
    "records": _DIGEST,
    KEPT_WHEELS: _DIGEST,
}
# These are freed only when all of their files are idle.
_AS_A_WHOLE = (
    "ccache",
    "uv",
    "conda-packages",
    "stand-ins",
    "toolkit-releases",
    "conda-forge-pinning",
    "source-cache",
    "conda-indexes",
    "micromamba-indexes",
    "rattler/repodata",
)


@dataclass(frozen=True)
class CachePart:
    """One folder of the cache."""

    name: str
    size: int  # in bytes, before anything was freed
    freed: int


@dataclass(frozen=True)
class Cleaned:
    """The result of `clean`."""

    cache: Path
    parts: tuple[CachePart, ...]
    removed: tuple[Path, ...]
    in_use: bool  # a build is running, so what projects share was left alone


def clean_cache(dry_run: bool) -> Cleaned:
    """Measure each part of the cache, and remove what is unused. A dry run only reports that."""
    cache = cache_folder()
    names = [name for name in (BUILDS, _PROJECTS, *_BY_ENTRY, *_AS_A_WHOLE) if _is_folder(cache / name)]
    if not names:
        return Cleaned(cache, (), (), in_use=False)
    counted: set[int] = set()
    # Build folders come last, as most of their files are links to packages.
    sizes = {name: _size(cache / name, counted) for name in reversed(names)}
    freed = dict.fromkeys(names, 0)
    removed = []
    with _lock_if_free(cache / CACHE_LOCK) as held:
        for name in names:
            for path in _unused(cache / name, name, no_build_runs=bool(held)):
                freed[name] += _freed_by(path)
                removed.append(path)
                if not dry_run:
                    _remove(path)
    parts = tuple(CachePart(name, sizes[name], freed[name]) for name in names)
    return Cleaned(cache, parts, tuple(removed), in_use=not held)


def _unused(folder: Path, name: str, no_build_runs: bool) -> Iterator[Path]:
    """Yield what can be removed of one part. Its lock is held until the next path is asked for."""
    if name == BUILDS:
        for path in _entries(folder, _BUILD_FOLDER):
            with _lock_if_free(lock_beside(path)) as is_free:
                if is_free:
                    yield path
    elif name == _PROJECTS:
        for path in _entries(folder, _DIGEST):
            if (path / ".lock").exists():
                with _lock_if_free(path / ".lock") as is_free:
                    if is_free:
                        yield from _unused_in_project(path)
    elif no_build_runs:
        paths = _entries(folder, _BY_ENTRY[name]) if name in _BY_ENTRY else [folder]
        if name == "tools":  # any other folder there is not gpuforge's, or is still being filled
            paths = [path for path in paths if (path / ".complete").exists()]
        # Toolchains share most of their files by hard links, so only the marker shows that one was used.
        yield from (
            path
            for path in paths
            if _is_idle(path / ".complete" if path.match("tools/toolchain-*") else path)
        )


def _unused_in_project(scratch: Path) -> list[Path]:
    """Return the project's whole folder if its channel is gone, or else what a killed build has left."""
    if (scratch / OWNER).exists():
        is_gone = not os.path.exists((scratch / OWNER).read_bytes())  # noqa: PTH110 (it may be unreadable)
    else:
        is_gone = _is_idle(scratch / "logs")
    if is_gone:
        return [scratch]
    abandoned = _entries(scratch, r"(?!before-split).+-[0-9a-f]{8}(-staged)?")
    return [*abandoned, *filter(_is_folder, [scratch / "wheels/making"])]


def _entries(folder: Path, pattern: str) -> list[Path]:
    """Return the folder's entries whose names match the pattern, less links."""
    return sorted(
        path for path in folder.iterdir() if re.fullmatch(pattern, path.name) and not path.is_symlink()
    )


def _lock_if_free(path: Path) -> AbstractContextManager[object]:
    """Return a context that holds the lock, or one that gives None if another holder has it."""
    return try_lock(path) or nullcontext()


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _file_stats(path: Path) -> Iterator[os.stat_result]:
    """Yield the status of the file, or of each file below the folder."""
    files = [path] if path.is_file() else []
    for parent, _, names in os.walk(path):
        files += [Path(parent, name) for name in names]
    for file in files:
        with suppress(FileNotFoundError):  # a build is running there
            yield file.lstat()


def _size(path: Path, counted: set[int]) -> int:
    """Return the bytes of the files that are not among the inodes in `counted`, and add them to it."""
    sizes = {file.st_ino: file.st_size for file in _file_stats(path) if file.st_ino not in counted}
    counted.update(sizes)
    return sum(sizes.values())


def _freed_by(path: Path) -> int:
    """Return the bytes that removing the path frees. A file with another hard link frees none."""
    return sum(file.st_size for file in _file_stats(path) if file.st_nlink == 1)


def _is_idle(path: Path) -> bool:
    """Return whether no file at or below the path has been used for IDLE_DAYS.

    Reading a file sets its atime, and linking it into an environment sets its ctime.
    """
    since = time.time() - IDLE_DAYS * 86400
    return all(max(file.st_atime, file.st_ctime) < since for file in _file_stats(path))


def _remove(path: Path) -> None:
    """Remove a file or a folder.

    A rename comes first, so that a kill leaves nothing half removed under a name that a build trusts.
    """
    if path.is_dir():
        doomed = cache_folder() / BUILDS / f"removed-{os.urandom(4).hex()}________"
        doomed.parent.mkdir(exist_ok=True)
        remove_folder(path.rename(doomed))
    else:
        path.unlink(missing_ok=True)
