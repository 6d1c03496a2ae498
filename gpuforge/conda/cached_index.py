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
from gpuforge.conda.specs import spec_name
from gpuforge.errors import BadInput
from gpuforge.util.cache import download_cache
from gpuforge.util.text import without_secrets

_Entry = dict[str, Any]


class _Subdir:
    """What the cache knows of one subdir of a channel."""

    def __init__(self, channel: str, name: str, cause: str, downloaded: Collection[str] | None) -> None:
        self.address = f"{rattler.Channel(channel).base_url}{name}"
        self.entries: dict[str, _Entry] = {}  # by file name
        self.depends: dict[str, set[str]] = {}  # by the name of each package that has been looked up
        self.lacking: set[str] = set()  # the packages whose shard is not in the cache
        self._channel, self._name, self._downloaded = channel, name, downloaded
        settings = rattler.SourceConfig(cache_action="force-cache-only")
        self._cache = rattler.Gateway(gateway.repodata_folder(), settings, client=gateway.connection().client)
        self._kept: dict[str, list[_Entry]] = {}
        for entry in cached_records.entries(channel, name):
            self._kept.setdefault(entry["name"], []).append(entry)
        self._has_index = self._query(["_"]) is not None
        is_absent = name != "noarch" and cached_records.has_read(channel, name) and not self._kept
        if not self._has_index and not is_absent:
            raise BadInput(
                f"cannot read {channel}: {cause}, and the cache has no index of its {name}", offline.NEXT_STEP
            )

    def look_up(self, names: Iterable[str]) -> None:
        new = [name for name in names if name not in self.depends]
        records = self._query(new) if new and self._has_index else []
        if records is None and new[1:]:  # some shard is missing
            self.look_up(new[::2])
            self.look_up(new[1::2])
            return
        self.depends |= {name: set() for name in new}
        if records is None:
            entries = [entry for name in new for entry in self._kept.get(name, ())]
            self.lacking.update(new)
        else:
            entries = [
                cached_records.entry_of(record) for record in records if self._counts(record.file_name)
            ]
        for entry in entries:
            if self._counts(entry["fn"]):
                self.entries[entry["fn"]] = entry
                self.depends[entry["name"]].update(entry.get("depends", ()))

    def _counts(self, file_name: str) -> bool:
        stem = file_name.removesuffix(formats.CURRENT).removesuffix(formats.LEGACY)
        return self._downloaded is None or stem in self._downloaded

    def _query(self, names: Sequence[str]) -> list[rattler.RepoDataRecord] | None:
        try:
            return _query(self._cache, [self._channel], [self._name], names)
        except GatewayError:
            return None

    def write(self, folder: Path) -> None:
        """Write the index where rattler would have cached it."""
        index: dict[str, dict[str, Any]] = {
            "info": {"subdir": self._name},
            "packages": {},
            "packages.conda": {},
        }
        for file_name, entry in self.entries.items():
            section = "packages.conda" if file_name.endswith(formats.CURRENT) else "packages"
            index[section][file_name] = {
                key: value for key, value in entry.items() if key not in ("fn", "url")
            }
        elsewhere = {entry["url"].rpartition("/")[0] for entry in self.entries.values()}
        for address in elsewhere - {without_secrets(self.address)}:
            index["info"]["base_url"] = f"{address}/"
        key = hashlib.md5(self.address.encode(), usedforsecurity=False).hexdigest()[:8]
        path = folder / f"{key}.json"
        path.write_text(json.dumps(index), "utf-8")
        state = {"url": f"{self.address}/repodata.json", "cache_control": "public, max-age=31536000"}
        file = {"mtime_ns": path.stat().st_mtime_ns, "size": path.stat().st_size}
        (folder / f"{key}.info.json").write_text(json.dumps(state | file), "utf-8")


class CachedIndexes:
    """Grows by the packages that each question needs. It is safe to share among threads."""

    def __init__(self, only_downloaded: bool) -> None:
        self._downloaded = None
        if only_downloaded:
            self._downloaded = {
                path.parents[1].name for path in download_cache().glob("pkgs/*/info/index.json")
            }
        self._subdirs: dict[tuple[str, str], _Subdir] = {}
        self._scratch = Path(tempfile.mkdtemp(prefix="gpuforge-indexes-"))
        weakref.finalize(self, shutil.rmtree, self._scratch, ignore_errors=True)
        self._written: dict[tuple[str, str], int] = {}
        self._repodata: rattler.Gateway | None = None
        self._lock = threading.Lock()

    def read(
        self, channels: Sequence[str], subdirs: Sequence[str], specs: Sequence[str], recursive: bool
    ) -> tuple[rattler.Gateway, list[str]]:
        """Return a gateway that can answer for the specs, and the packages that it knows too little of."""
        outages = offline.outages(channels)
        reachable = [channel for channel in channels if channel not in outages]
        is_remote = not all(channel.startswith("file:") for channel in reachable)
        downloads = gateway.repodata_folder() if is_remote else None
        with self._lock:
            cached, seen = self._open(outages, subdirs), set[str]()
            names = set(map(_name_in, specs))
            while names:
                seen |= names
                depends = set[str]()
                for subdir in cached:
                    subdir.look_up(names)
                    depends.update(*(subdir.depends[name] for name in names))
                if not recursive:
                    break
                for record in _query(gateway.connection().repodata, reachable, subdirs, names, downloads):
                    depends.update(record.depends)
                names = set(map(_name_in, depends)) - seen
            return self._gateway(), sorted(name for subdir in cached for name in subdir.lacking & seen)

    def write_cache(self, channels: Sequence[str], subdirs: Sequence[str], folder: Path) -> None:
        """Make a folder for RATTLER_CACHE_DIR, whose indexes list every package that has been downloaded."""
        (folder / "repodata").mkdir(parents=True)
        (download_cache() / "pkgs").mkdir(parents=True, exist_ok=True)
        (folder / "pkgs").symlink_to(download_cache() / "pkgs")
        with self._lock:
            for subdir in self._open(offline.outages(channels), subdirs):
                subdir.look_up({stem.rsplit("-", 2)[0] for stem in self._downloaded or ()})
            self._write(folder / "repodata")

    def _open(self, outages: dict[str, str], names: Sequence[str]) -> list[_Subdir]:
        for channel, cause in outages.items():
            for name in names:
                if (channel, name) not in self._subdirs:
                    self._subdirs[channel, name] = _Subdir(channel, name, cause, self._downloaded)
        return [self._subdirs[channel, name] for channel in outages for name in names]

    def _gateway(self) -> rattler.Gateway:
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
        for path in gateway.repodata_folder().glob("*"):  # for the channels that can be reached
            if not (folder / path.name).exists():
                (folder / path.name).symlink_to(path)


def cached_indexes(only_downloaded: bool) -> CachedIndexes:
    """Return those of the running verb. What is to be installed must be solved with `only_downloaded`."""
    current = offline.session() or offline.Session()
    with current.lock:
        if only_downloaded not in current.indexes:
            current.indexes[only_downloaded] = CachedIndexes(only_downloaded)
        indexes: CachedIndexes = current.indexes[only_downloaded]
    return indexes


@cache
def _name_in(spec: str) -> str:
    return spec_name(spec).lower()


def _query(
    repodata: rattler.Gateway,
    channels: Sequence[str],
    subdirs: Sequence[str],
    names: Iterable[str],
    folder: Path | None = None,
) -> list[rattler.RepoDataRecord]:
    wanted = [rattler.MatchSpec(name) for name in names if re.fullmatch(r"[a-z0-9_.-]+", name)]
    platforms = list(map(rattler.Platform, subdirs))
    found = gateway.wait_for(lambda: repodata.query(channels, platforms, wanted, recursive=False), folder)
    return [record for records in found for record in records]
