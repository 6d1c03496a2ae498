"""Lets rattler-build work from the cache, where a server is out of reach or has just been read."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuforge.builders import Dependency, Job
from gpuforge.conda import offline
from gpuforge.conda.channel_names import show_channels
from gpuforge.errors import BadInput
from gpuforge.util.cache import cache_folder, download_cache, link_shared_indexes, make_private_download_cache
from gpuforge.util.folders import remove_folder
from gpuforge.util.platforms import native_platform

_REFUSAL = re.compile(r"Cannot solve the request|failed to fetch \S+\.(conda|tar\.bz2)")


def offline_variables(job: Job, channels: Sequence[str]) -> dict[str, str]:
    """Return the variables that make rattler-build solve among the downloaded packages. Online, none."""
    output = job.output
    if not (output.build_specs or output.host_specs or output.run_specs) or not offline.outages(channels):
        return {}
    from gpuforge.conda.cached_index import cached_indexes  # slow to load

    folder = job.folder / "rattler-cache"
    remove_folder(folder)
    subdirs = {native_platform(), job.platform or output.subdir, "noarch"}
    cached_indexes(only_downloaded=True).write_cache(channels, sorted(subdirs), folder)
    return {"RATTLER_CACHE_DIR": str(folder), "RATTLER_SHARDED": "false"}


def fresh_index_variables(job: Job, since: float) -> dict[str, str]:
    """Return the variables that make rattler-build reuse the indexes that were downloaded since then.

    From a server that allows no caching, each build of a run would download them again.
    """
    indexes = [
        path for path in download_cache().glob("repodata/????????.json") if path.stat().st_mtime >= since
    ]
    if not indexes:
        return {}
    folder = job.folder / "rattler-cache"
    repodata = make_private_download_cache(folder)
    for index in indexes:
        state_file = index.with_suffix(".info.json")
        with suppress(OSError, ValueError):  # it is being replaced, and the builder will fetch it
            state = json.loads(state_file.read_bytes()) | {"cache_control": "public, max-age=3600"}
            (repodata / index.name).symlink_to(index)
            (repodata / state_file.name).write_text(json.dumps(state))
    link_shared_indexes(repodata)
    return {"RATTLER_CACHE_DIR": str(folder)}


def share_sources(job: Job) -> None:
    """Have rattler-build download the job's sources into the shared cache, if all of them are pinned."""
    downloads, link = job.output.downloads, job.channel / "src_cache"
    if downloads and all(source.is_pinned and not source.path for source in downloads) and not link.exists():
        shared = cache_folder() / "source-cache"
        shared.mkdir(parents=True, exist_ok=True)
        link.symlink_to(shared)


def cache_records(channels: Sequence[str], dependencies: Sequence[Dependency]) -> None:
    """Cache the repodata records of the packages that a build has used, so that it can run offline."""
    remote = [package for package in dependencies if not package.url.startswith("file:")]
    if not remote or offline.outages(channels):
        return
    from gpuforge.conda import solver  # slow to load

    for subdir in {package.subdir for package in remote}:
        used = [package for package in remote if package.subdir == subdir]
        specs = [f"{package.name} =={package.version} {package.build}" for package in used]
        index = solver.Index(channels, subdir)
        with suppress(BadInput):  # the package is built, whatever has become of the channel
            index.cache_records(index.query(specs))


def explain_failure(log: Path) -> None:
    """Add to the log why the solver found nothing, if the cause is a lack of network."""
    text = log.read_text(errors="replace")
    if (channels := offline.known_outages()) and (refusal := _REFUSAL.search(text)):
        names = show_channels(channels)
        cause = f"error: {names} cannot be reached, and the cache lacks a package that is needed."
        start = text.rfind("\n", 0, refusal.start()) + 1
        log.write_text(f"{text[:start]}{cause}\n{offline.NEXT_STEP}\n{text[start:]}", "utf-8")
