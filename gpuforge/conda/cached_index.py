"""Rebuilds from the cache the indexes of channels that are out of reach.

The result is a private rattler cache in which those indexes have not expired. So py-rattler and rattler-build
solve as they always do, and record the channels' real addresses.
"""

import hashlib
import json
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import GatewayError

from gpuforge.conda import cached_records, formats, gateway, offline
from gpuforge.conda.repodata import by_section
from gpuforge.conda.specs import spec_name
from gpuforge.errors import BadInput
from gpuforge.util.cache import download_cache, link_shared_indexes, make_private_download_cache
from gpuforge.util.text import without_secrets

_Entry = dict[str, Any]


class _Subdir:
    """What the cache knows of one subdir of a channel that is out of reach.

    Entries come from rattler's cache, or from `cached_records` where that lacks a package's shard. With
    `downloaded`, only the packages with those file stems are listed.
    """

    def __init__(self, channel: str, name: str, cause: str, downloaded: Collection[str] | None) -> None:
        self.address = f"{rattler.Channel(channel).base_url}{name}"
        self.entries: dict[str, _Entry] = {}  # by file name
        self.depends: dict[str, set[str]] = {}  # by the name of each package that has been looked up
        self.lacking: set[str] = set()  # the packages whose shard is not in the cache
        self._channel, self._name, self._downloaded = channel, name, downloaded
        settings = rattler.SourceConfig(cache_action="force-cache-only")
        self._cache = rattler.Gateway(gateway.repodata_folder(), settings, client=gateway.connection().client)
        self._fallback: dict[str, list[_Entry]] = {}  # by package name
        for entry in cached_records.entries(channel, name):
            self._fallback.setdefault(entry["name"], []).append(entry)
        self._has_index = self._query(["_"]) is not None  # any name will do
        # A subdir that was read and left nothing is one that the channel does not have.
        is_absent = name != "noarch" and cached_records.has_read(channel, name) and not self._fallback
        if not self._has_index and not is_absent:
            raise BadInput(
                f"cannot read {channel}: {cause}, and the cache has no index of its {name}", offline.NEXT_STEP
            )

    def look_up(self, names: Iterable[str]) -> None:
        """Add the builds of the named packages to `entries`, and what they require to `depends`."""
        new = [name for name in names if name not in self.depends]
        records = self._query(new) if new and self._has_index else []
        if records is None and len(new) > 1:  # some shard is missing, so find which by halves
            self.look_up(new[::2])
            self.look_up(new[1::2])
            return
        self.depends |= {name: set() for name in new}
        if records is None:
            entries = [entry for name in new for entry in self._fallback.get(name, ())]
            self.lacking.update(new)
        else:
            entries = [
                cached_records.entry_of(record) for record in records if self._is_usable(record.file_name)
            ]
        for entry in entries:
            if self._is_usable(entry["fn"]):
                self.entries[entry["fn"]] = entry
                self.depends[entry["name"]].update(entry.get("depends", ()))

    def _is_usable(self, file_name: str) -> bool:
        stem = file_name.removesuffix(formats.CURRENT).removesuffix(formats.LEGACY)
        return self._downloaded is None or stem in self._downloaded

    def _query(self, names: Sequence[str]) -> list[rattler.RepoDataRecord] | None:
        """Return the packages' records from rattler's cache, or None if it lacks the index or a shard."""
        try:
            return _query(self._cache, [self._channel], [self._name], names)
        except GatewayError:
            return None

    def write(self, folder: Path) -> None:
        """Write the index where rattler would have cached it, and mark it as fresh for a year."""
        info = {"subdir": self._name}
        records = {}
        for file_name, entry in self.entries.items():
            records[file_name] = {key: value for key, value in entry.items() if key not in ("fn", "url")}
            address = entry["url"].rpartition("/")[0]
            if address != without_secrets(self.address):  # the channel serves its packages from elsewhere
                info["base_url"] = f"{address}/"
        key = hashlib.md5(self.address.encode(), usedforsecurity=False).hexdigest()[:8]
        path = folder / f"{key}.json"
        path.write_text(json.dumps({"info": info, **by_section(records)}), "utf-8")
        state = {
            "url": f"{self.address}/repodata.json",
            "cache_control": "public, max-age=31536000",
            "mtime_ns": path.stat().st_mtime_ns,
            "size": path.stat().st_size,
        }
        path.with_suffix(".info.json").write_text(json.dumps(state), "utf-8")


class CachedIndexes:
    """The rebuilt indexes, which grow by the packages that each query needs. Threads may share it."""

    def __init__(self, only_downloaded: bool) -> None:
        self._downloaded = None
        if only_downloaded:
            self._downloaded = {
                path.parents[1].name for path in download_cache().glob("pkgs/*/info/index.json")
            }
        self._subdirs: dict[tuple[str, str], _Subdir] = {}
        self._scratch = Path(tempfile.mkdtemp(prefix="gpuforge-indexes-"))
        weakref.finalize(self, shutil.rmtree, self._scratch, ignore_errors=True)
        self._written: dict[tuple[str, str], int] = {}  # how many entries of each subdir `_repodata` has
        self._repodata: rattler.Gateway | None = None
        self._lock = threading.Lock()

    def read(
        self, channels: Sequence[str], subdirs: Sequence[str], specs: Sequence[str], recursive: bool
    ) -> tuple[rattler.Gateway, list[str]]:
        """Return a gateway that can answer for the specs, and the packages whose shards are missing."""
        outages = offline.outages(channels)
        reachable = [channel for channel in channels if channel not in outages]
        is_remote = not all(channel.startswith("file:") for channel in reachable)
        downloads = gateway.repodata_folder() if is_remote else None
        with self._lock:
            cached = self._open(outages, subdirs)
            seen: set[str] = set()
            names = set(map(_package_name, specs))
            while names:
                seen |= names
                depends: set[str] = set()
                for subdir in cached:
                    subdir.look_up(names)
                    depends.update(*(subdir.depends[name] for name in names))
                if not recursive:
                    break
                for record in _query(gateway.connection().repodata, reachable, subdirs, names, downloads):
                    depends.update(record.depends)
                names = set(map(_package_name, depends)) - seen
            return self._gateway(), sorted(name for subdir in cached for name in subdir.lacking & seen)

    def write_cache(self, channels: Sequence[str], subdirs: Sequence[str], folder: Path) -> None:
        """Make a folder for RATTLER_CACHE_DIR, whose indexes list every package that has been downloaded."""
        repodata = make_private_download_cache(folder)
        with self._lock:
            for subdir in self._open(offline.outages(channels), subdirs):
                subdir.look_up({stem.rsplit("-", 2)[0] for stem in self._downloaded or ()})
            self._write(repodata)

    def _open(self, outages: dict[str, str], names: Sequence[str]) -> list[_Subdir]:
        """Return the named subdirs of each channel that is out of reach. Each is opened only once."""
        for channel, cause in outages.items():
            for name in names:
                if (channel, name) not in self._subdirs:
                    self._subdirs[channel, name] = _Subdir(channel, name, cause, self._downloaded)
        return [self._subdirs[channel, name] for channel in outages for name in names]

    def _gateway(self) -> rattler.Gateway:
        """Return a gateway that reads the rebuilt indexes, which are written anew if they have grown."""
        sizes = {key: len(subdir.entries) for key, subdir in self._subdirs.items()}
        if self._repodata is None or sizes != self._written:
            folder = Path(tempfile.mkdtemp(dir=self._scratch))  # other threads may be reading the last one
            self._write(folder)
            unsharded = rattler.SourceConfig(sharded_enabled=False)
            settings = {rattler.Channel(channel).base_url: unsharded for channel, _ in self._subdirs}
            client = gateway.connection().client
            self._repodata = rattler.Gateway(folder, per_channel_config=settings, client=client)
            self._written = sizes
        return self._repodata

    def _write(self, folder: Path) -> None:
        for subdir in self._subdirs.values():
            subdir.write(folder)
        link_shared_indexes(folder)  # for the channels that can be reached


def cached_indexes(only_downloaded: bool) -> CachedIndexes:
    """Return the running verb's indexes. What is to be installed must be solved with `only_downloaded`."""
    current = offline.session() or offline.Session()
    with current.lock:
        if only_downloaded not in current.indexes:
            current.indexes[only_downloaded] = CachedIndexes(only_downloaded)
        indexes: CachedIndexes = current.indexes[only_downloaded]
    return indexes


@cache
def _package_name(spec: str) -> str:
    return spec_name(spec).lower()


def _query(
    repodata: rattler.Gateway,
    channels: Sequence[str],
    subdirs: Sequence[str],
    names: Iterable[str],
    folder: Path | None = None,
) -> list[rattler.RepoDataRecord]:
    """Return every build of the named packages. With `folder`, a download into it may time out."""
    wanted = [rattler.MatchSpec(name) for name in names if re.fullmatch(r"[a-z0-9_.-]+", name)]
    platforms = list(map(rattler.Platform, subdirs))
    per_subdir = gateway.wait_for(
        lambda: repodata.query(channels, platforms, wanted, recursive=False), folder
    )
    return [record for records in per_subdir for record in records]
