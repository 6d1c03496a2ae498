"""A simple index of wheels, with hashes and metadata files (PEP 503 and PEP 658), in a folder or a bucket.

Wheels are copied first and listed last, so that no page names a file which is not whole.
"""

import hashlib
import html
import json
import os
import re
import shutil
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import Protocol, Self
from urllib.parse import quote

from packaging.utils import parse_wheel_filename

from gpuforge.conda.channel import make_public
from gpuforge.util.digest import file_digest

FOLDER = "wheels"  # within a channel; it has an index for each variant
PAGE = "index.html"
RECORD = "gpuforge.json"
_HEAD = '<!DOCTYPE html>\n<html><head><meta charset="utf-8"><title>Wheels</title></head><body>\n'


@dataclass(frozen=True)
class IndexRecord:
    """What an index's latest release has, and what that was made from."""

    stamp: str
    rank: int  # its variant's
    wheels: Mapping[str, str]  # the SHA-256 of each, by its file's name
    sources: Mapping[str, str]  # the label of the build that each came from, likewise
    requirements: Mapping[str, Sequence[str]]  # by conda's name for a package: pip's name, extra and version
    left_out: Mapping[str, str]  # the reason, by conda's name
    projects: Sequence[str] = ()  # the names of the recipes that gave its wheels

    def dumps(self) -> bytes:
        return json.dumps({"schema": 1, **asdict(self)}, indent=2, sort_keys=True).encode()

    @classmethod
    def read(cls, index: Path) -> Self | None:
        try:
            data = json.loads((index / RECORD).read_bytes())
            for name in data["wheels"]:
                parse_wheel_filename(name)
            return cls(**data) if data.pop("schema") == 1 else None
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            return None

    def files_in(self, index: Path) -> list[Path]:
        return [index / place_of(name) for name in self.wheels]

    def is_whole_in(self, index: Path) -> bool:
        return all(
            path.exists() and file_digest(path) == self.wheels[path.name] for path in self.files_in(index)
        )


class Storage(Protocol):
    """Files by their paths."""

    def checksum(self, key: str) -> str | None:
        """Return the file's SHA-256, or None if it is not there."""

    def put(self, key: str, content: bytes | Path) -> None:
        """Write a file in one step."""

    def update(self, key: str, change: Callable[[bytes], bytes]) -> None:
        """Replace a file by what `change` makes of it. One that is not there counts as empty."""


@dataclass(frozen=True)
class FolderStorage:
    """The caller holds the channel's lock."""

    channel: Path

    def checksum(self, key: str) -> str | None:
        return file_digest(self.channel / key) if (self.channel / key).exists() else None

    def put(self, key: str, content: bytes | Path) -> None:
        path = self.channel / key
        make_public(path.parent)
        partial = path.with_name(".partial")
        if isinstance(content, Path):
            shutil.copyfile(content, partial)
        else:
            partial.write_bytes(content)
        partial.chmod(path.parent.stat().st_mode & 0o664)
        with partial.open("rb") as stream:
            os.fsync(stream.fileno())
        partial.replace(path)

    def update(self, key: str, change: Callable[[bytes], bytes]) -> None:
        old = (self.channel / key).read_bytes() if (self.channel / key).exists() else b""
        if (new := change(old)) != old:
            self.put(key, new)


def indexes_in(channel: Path) -> dict[str, IndexRecord]:
    """Return the record of each variant's index."""
    found = {path.name: IndexRecord.read(path) for path in sorted((channel / FOLDER).glob("*/"))}
    return {name: record for name, record in found.items() if record}


def place_of(file_name: str) -> str:
    """Return a wheel's path within an index."""
    return f"{parse_wheel_filename(file_name)[0]}/{file_name}"


def add_wheels(
    storage: Storage, variant: str, wheels: Sequence[Path], record: IndexRecord, keep_others: bool = True
) -> None:
    top = f"{FOLDER}/{variant}"
    links: dict[str, dict[str, str]] = {}  # by project, and by file
    for wheel in sorted(wheels, key=lambda path: path.name):
        place, metadata, checksum = place_of(wheel.name), _metadata(wheel), record.wheels[wheel.name]
        if storage.checksum(f"{top}/{place}.metadata") != hashlib.sha256(metadata).hexdigest():
            storage.put(f"{top}/{place}.metadata", metadata)
        if storage.checksum(f"{top}/{place}") != checksum:
            storage.put(f"{top}/{place}", wheel)
        links.setdefault(place.partition("/")[0], {})[wheel.name] = _link(wheel.name, checksum, metadata)
    for project, own in links.items():
        storage.update(f"{top}/{project}/{PAGE}", _listing(own, keep_others))
    projects = {project: f'<a href="{project}/">{project}</a><br>' for project in links}
    storage.update(f"{top}/{PAGE}", _listing(projects, keep_others))
    storage.update(f"{top}/{RECORD}", lambda _: record.dumps())


def remove_other_files(index: Path, wheels: Collection[str]) -> None:
    """Remove the wheels that the index no longer lists."""
    projects = {place_of(name).partition("/")[0] for name in wheels}
    for folder in index.glob("*/"):
        for path in sorted(folder.glob("*.whl*")):
            if path.name.removesuffix(".metadata") not in wheels:
                path.unlink()
        if folder.name not in projects:
            shutil.rmtree(folder)


def _metadata(wheel: Path) -> bytes:
    with zipfile.ZipFile(wheel) as archive:
        return archive.read("-".join(wheel.name.split("-")[:2]) + ".dist-info/METADATA")


def _link(name: str, checksum: str, metadata: bytes) -> str:
    attributes = {"href": f"{quote(name)}#sha256={checksum}"}
    for key in ("data-core-metadata", "data-dist-info-metadata"):  # the second is for older installers
        attributes[key] = f"sha256={hashlib.sha256(metadata).hexdigest()}"
    if python := BytesHeaderParser().parsebytes(metadata)["Requires-Python"]:
        attributes["data-requires-python"] = str(python)
    written = " ".join(f'{key}="{html.escape(value)}"' for key, value in attributes.items())
    return f"<a {written}>{html.escape(name)}</a><br>"


def _listing(links: Mapping[str, str], keep_others: bool) -> Callable[[bytes], bytes]:
    """Return a function that adds the links to a page. One that is there stays, as it may be yanked."""

    def change(page: bytes) -> bytes:
        text = (page.decode() if keep_others else "") or f"{_HEAD}</body></html>\n"
        for name, link in links.items():
            if link.split('"')[1] not in text:  # its address, which has its checksum
                text = re.sub(rf"<a [^>]*>{re.escape(html.escape(name))}</a>(<br>)?\n?", "", text)
                before, end, after = text.partition("</body>")
                text = f"{before}{link}\n{end}{after}"
        return text.encode()

    return change
