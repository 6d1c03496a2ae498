"""Caches the record of each package that a solve has chosen, for when its channel is out of reach.

rattler's own cache is not enough. A sharded index that was refreshed later, as by pixi, lacks the shards that
have changed, and a subdir that the channel does not have leaves no trace.
"""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from rattler import Channel, RepoDataRecord

from gpuforge.util.cache import cache_folder, cache_json
from gpuforge.util.digest import digest
from gpuforge.util.text import without_secrets


def store(channels: Sequence[str], subdirs: Sequence[str], records: Iterable[RepoDataRecord] = ()) -> None:
    """Note that these subdirs of the channels have been read, and cache the records that came from them."""
    folders = {_key(channel): _folder(channel) for channel in channels if not channel.startswith("file:")}
    with suppress(OSError):  # a cache that cannot be written matters only with no network
        for folder in folders.values():
            for subdir in subdirs:
                (folder / subdir).mkdir(parents=True, exist_ok=True)
        for record in records:
            if _key(record.channel or "") in folders and record.subdir in subdirs:
                name = f"{digest([record.file_name, (record.sha256 or b'').hex()])}.json"
                path = folders[_key(record.channel or "")] / record.subdir / name
                if not path.exists():
                    cache_json(path, entry_of(record))


def is_from(record: RepoDataRecord, channel: str) -> bool:
    return _key(record.channel or "") == _key(channel)


def has_read(channel: str, subdir: str) -> bool:
    """Return whether the subdir of the channel has ever been read with this cache."""
    return (_folder(channel) / subdir).is_dir()


def entries(channel: str, subdir: str) -> list[dict[str, Any]]:
    """Return the cached records, the oldest first."""
    records = []
    for path in sorted((_folder(channel) / subdir).glob("*.json"), key=lambda path: path.stat().st_mtime_ns):
        with suppress(OSError, ValueError):
            records.append(json.loads(path.read_bytes()))
    return records


def entry_of(record: RepoDataRecord) -> dict[str, Any]:
    """Return the record as an index lists it, with its file's name and an address free of credentials."""
    entry: dict[str, Any] = json.loads(record.to_json())
    del entry["channel"]
    return entry | {"url": without_secrets(entry["url"])}


@cache
def _key(channel: str) -> str:
    return digest(without_secrets(Channel(channel).base_url)) if channel else ""


def _folder(channel: str) -> Path:
    return cache_folder() / "records" / _key(channel)
