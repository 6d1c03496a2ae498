"""`gpuforge clean`: measures the cache, and frees what no project uses.

Only names that gpuforge gives are touched, since GPUFORGE_CACHE may be a folder with other files too.
"""

import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from gpuforge.util.cache import BUILDS, CACHE_LOCK, OWNER, cache_folder
from gpuforge.util.folders import remove_folder
from gpuforge.util.locks import lock_beside, try_lock

IDLE_DAYS = 30
_PROJECTS = "work"
_BUILD_FOLDER = re.compile(r".+-[0-9a-f]{8}_{8,}")
_DIGEST = r"[0-9a-f]{16,}(\.json)?"
# The parts that all projects share, with the names of their entries. With none, the part is freed as a whole.
_SHARED = {
    "tools": r".+",
    "rattler/pkgs": r".+(?<!\.lock)",
    **dict.fromkeys(
        ("packages", "files", "renders", "solves", "environments", "checksums", "records"), _DIGEST
    ),
    **dict.fromkeys(
        ("ccache", "uv", "conda-packages", "stand-ins", "conda-forge-pinning", "source-cache"), ""
    ),
    **dict.fromkeys(("conda-indexes", "micromamba-indexes", "rattler/repodata"), ""),
}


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
    cache = cache_folder()
    names = [name for name in (BUILDS, _PROJECTS, *_SHARED) if _is_folder(cache / name)]
    if not names:
        return Cleaned(cache, (), (), in_use=False)
    counted: set[int] = set()
    # Build folders come last, as most of their files are links to packages.
    sizes = {name: _size(cache / name, counted) for name in reversed(names)}
    freed, removed = Counter[str](), []
    with ExitStack() as locks:
        is_idle = _hold(cache / CACHE_LOCK, locks)
        for name in names:
            for path in _unused(cache / name, name, is_idle):
                freed[name] += _freed_by(path)
                removed.append(path)
                if not dry_run:
                    _remove(path)
    parts = tuple(CachePart(name, sizes[name], freed[name]) for name in names)
    return Cleaned(cache, parts, tuple(removed), in_use=not is_idle)


def _unused(folder: Path, name: str, is_idle: bool) -> Iterator[Path]:
    """Yield what can go. Whatever a build could take meanwhile is locked until the next one is asked for."""
    if name == BUILDS:
        for path in _entries(folder, _BUILD_FOLDER.pattern):
            with ExitStack() as locks:
                if _hold(lock_beside(path), locks):
                    yield path
    elif name == _PROJECTS:
        for path in _entries(folder, _DIGEST):
            with ExitStack() as locks:
                if (path / ".lock").exists() and _hold(path / ".lock", locks):
                    yield from _unused_in_project(path)
    elif is_idle:
        for path in _entries(folder, _SHARED[name]) if _SHARED[name] else [folder]:
            if (name != "tools" or (path / ".complete").exists()) and _has_lain_idle(path):
                yield path


def _unused_in_project(scratch: Path) -> list[Path]:
    """Return the project's whole folder if its channel is gone, or else what a killed build has left."""
    if (scratch / OWNER).exists():
        is_gone = not os.path.exists((scratch / OWNER).read_bytes())  # noqa: PTH110 (it may be unreadable)
    else:
        is_gone = _has_lain_idle(scratch / "logs")
    if is_gone:
        return [scratch]
    left = _entries(scratch, r"(?!before-split).+-[0-9a-f]{8}(-staged)?")
    return [*left, *filter(_is_folder, [scratch / "wheels/making"])]


def _entries(folder: Path, pattern: str) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if re.fullmatch(pattern, path.name) and not path.is_symlink()
    )


def _hold(path: Path, locks: ExitStack) -> bool:
    held = try_lock(path)
    return bool(held and locks.enter_context(held))


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _files(path: Path) -> Iterator[os.stat_result]:
    paths = (
        [path] if path.is_file() else (Path(top, name) for top, _, names in os.walk(path) for name in names)
    )
    for file in paths:
        with suppress(FileNotFoundError):  # a build is running there
            yield file.lstat()


def _size(path: Path, counted: set[int]) -> int:
    """Return the bytes of the files that are not among `counted`, which gains them."""
    sizes = {file.st_ino: file.st_size for file in _files(path) if file.st_ino not in counted}
    counted.update(sizes)
    return sum(sizes.values())


def _freed_by(path: Path) -> int:
    return sum(file.st_size for file in _files(path) if file.st_nlink == 1)


def _has_lain_idle(path: Path) -> bool:
    """Reading a file sets its atime, and linking it into an environment sets its ctime."""
    since = time.time() - IDLE_DAYS * 86400
    return all(max(file.st_atime, file.st_ctime) < since for file in _files(path))


def _remove(path: Path) -> None:
    """A rename comes first, so that a kill leaves nothing half removed under a name that a build trusts."""
    if path.is_dir():
        doomed = cache_folder() / BUILDS / f"removed-{os.urandom(4).hex()}________"
        doomed.parent.mkdir(exist_ok=True)
        remove_folder(path.rename(doomed))
    else:
        path.unlink(missing_ok=True)
