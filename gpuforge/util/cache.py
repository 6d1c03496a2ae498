"""Where gpuforge caches what it can fetch or build again."""

import json
import os
from contextlib import suppress
from pathlib import Path

from gpuforge.util.atomic import write_file

BUILDS = "builds"  # the folder of build folders
CACHE_LOCK = "cache.lock"  # builds share it, and `clean` takes it alone to free what they all use
KEPT_WHEELS = "kept-wheels"  # the folder of those that `install` has built
OWNER = "owner"  # in a project's scratch folder: the path of its channel


def cache_folder() -> Path:
    if chosen := os.environ.get("GPUFORGE_CACHE"):
        return Path(chosen).resolve()
    return (_user_caches() / "gpuforge").resolve()


def download_cache() -> Path:
    """Return the folder for channels' indexes and packages. By default it is shared with pixi."""
    if chosen := os.environ.get("RATTLER_CACHE_DIR"):
        return Path(chosen).resolve()
    if os.environ.get("GPUFORGE_CACHE"):
        return cache_folder() / "rattler"
    return _user_caches() / "rattler/cache"


def make_private_download_cache(folder: Path) -> Path:
    """Make a RATTLER_CACHE_DIR that shares the downloaded packages. Return its empty folder of indexes."""
    packages = download_cache() / "pkgs"
    packages.mkdir(parents=True, exist_ok=True)
    (folder / "repodata").mkdir(parents=True)
    (folder / "pkgs").symlink_to(packages)
    return folder / "repodata"


def link_shared_indexes(repodata: Path) -> None:
    """Link into a private folder of indexes each file of the shared one that it lacks."""
    for path in download_cache().glob("repodata/*"):
        if not os.path.lexists(repodata / path.name):
            (repodata / path.name).symlink_to(path)


def cache_json(file: Path, value: object) -> None:
    """Write a cache file atomically. A failure is ignored, as it costs only time."""
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        shared = file.parent.stat().st_mode & 0o666  # for whoever shares the folder
        write_file(file, json.dumps(value).encode(), shared)


def _user_caches() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
