"""A simple index of wheels, with hashes and metadata files (PEP 503 and PEP 658), in a folder or a bucket.

Wheels are copied first and listed last, so that no page names a file which is not whole. Several projects can
share an index, and a file that its record does not name is never replaced or removed.
"""

import hashlib
import logging
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from email.parser import BytesHeaderParser
from functools import partial
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

from gpuforge.conda.build_record import schema_of
from gpuforge.conda.channel import make_public
from gpuforge.errors import GpuforgeError
from gpuforge.pypi.pages import BLANK, Attributes, Page
from gpuforge.pypi.records import FOLDER, RECORD, SCHEMA, IndexRecord, IndexRecords, Owner, place_of
from gpuforge.util.atomic import finish_writes, write_files
from gpuforge.util.checksums import cached_sha256

PAGE = "index.html"


class Storage(Protocol):
    """Where an index's files are kept: a folder or a bucket. A key is a path within the channel."""

    def checksum(self, key: str) -> str | None:
        """Return the file's SHA-256, or None if it is not there."""

    def put(self, key: str, content: bytes | Path) -> None:
        """Write a file in one step."""

    def update(self, key: str, change: Callable[[bytes], bytes]) -> None:
        """Replace a file by what `change` makes of it. One that is not there counts as empty."""


class FolderStorage:
    """Collects changes, and writes all of them or none at `commit`. The caller holds the channel's lock."""

    def __init__(self, channel: Path, top: str = FOLDER) -> None:
        finish_writes(channel)
        self._channel, self._top = channel, top
        self._changes: dict[Path, bytes | Path | None] = {}

    def checksum(self, key: str) -> str | None:
        return cached_sha256(self._channel / key) if (self._channel / key).exists() else None

    def read(self, key: str) -> bytes:
        """Return the file as the changes so far leave it."""
        content = self._changes.get(self._channel / key, self._channel / key)
        if isinstance(content, Path):
            return content.read_bytes() if content.exists() else b""
        return content or b""

    def put(self, key: str, content: bytes | Path) -> None:
        self._changes[self._channel / key] = content

    def update(self, key: str, change: Callable[[bytes], bytes]) -> None:
        old = self.read(key)
        if (new := change(old)) != old:
            self.put(key, new)

    def remove(self, key: str) -> None:
        self._changes[self._channel / key] = None

    def commit(self) -> None:
        """Write all the collected changes at once, and remove the folders that they leave empty."""
        changes, self._changes = self._changes, {}
        if not changes:
            return
        folders = {folder for path in changes for folder in path.parents if self._channel in folder.parents}
        try:
            for folder in folders:
                make_public(folder)
            write_files(self._channel, changes, (self._channel / self._top).stat().st_mode & 0o664)
        finally:
            for folder in sorted(folders, reverse=True):
                with suppress(OSError):  # only an empty one goes
                    folder.rmdir()


def add_wheels(
    storage: Storage,
    variant: str,
    wheels: Sequence[Path],
    record: IndexRecord,
    address: Callable[[str], str] = quote,
) -> None:
    """Add the wheels to an index as published. The caller has checked that no file name is taken.

    `address` gives the URL of a stored wheel from its file name. By default the wheel lies beside its page.
    """
    top = f"{FOLDER}/{variant}"

    def change(text: bytes) -> bytes:
        old = _parse_records(top, text, has_releases=True)
        records = [*old.without(record.owner).records, record]
        return IndexRecords(records, old.published | set(record.wheels)).dumps()

    _add_files(storage, top, wheels, record.wheels, address)
    storage.update(f"{top}/{RECORD}", change)
    if isinstance(storage, FolderStorage):
        storage.commit()


def replace_wheels(
    channel: Path,
    variant: str,
    owner: Owner,
    record: IndexRecord | None,
    wheels: Sequence[Path] = (),
    has_releases: bool = False,
) -> list[str]:
    """Replace the owner's wheels by those of a new build, and return the paths that are removed.

    With no record, the owner leaves the index. `has_releases` says that the channel has been published to.
    """
    storage, top = FolderStorage(channel), f"{FOLDER}/{variant}"
    old = _parse_records(str(channel / top), storage.read(f"{top}/{RECORD}"), has_releases)
    if not record and not old.wheels - old.without(owner).wheels and old.published:
        return []  # the record of a release stays with its wheels
    others = old.without(owner)
    ours = record.wheels if record else {}
    published = set(old.published)
    for name, checksum in ours.items():
        existing = storage.checksum(f"{top}/{place_of(name)}")
        if existing not in (None, checksum) and (name in others.wheels or name not in old.wheels):
            raise _overwrite_error(channel / top / place_of(name), others)
        if existing and name not in old.wheels and has_releases:
            published.add(name)  # schema 1 named only the latest release
    records = [*others.records, record] if record else others.records
    new = IndexRecords(records, frozenset(published))
    superseded = sorted(old.wheels - new.wheels)
    _add_files(storage, top, wheels, ours)
    _remove_links(storage, top, superseded)
    if new.records or new.published:
        storage.update(f"{top}/{RECORD}", lambda _: new.dumps())
    else:
        storage.remove(f"{top}/{RECORD}")
    keys = [f"{top}/{place_of(name)}" for name in superseded]
    removed = [key for key in keys if (channel / key).exists()]
    for key in keys:
        storage.remove(key)
        storage.remove(f"{key}.metadata")
    storage.commit()
    return removed


def write_private_index(folder: Path, wheels: Sequence[Path]) -> Path:
    """List wheels in a scratch folder as a channel does, and return the index."""
    storage = FolderStorage(folder)
    _add_files(storage, FOLDER, wheels, {wheel.name: cached_sha256(wheel) for wheel in wheels})
    storage.commit()
    return folder / FOLDER


def add_to_flat_index(folder: Path, wheel: Path, name: str) -> None:
    """Copy a wheel under that name to the top of a folder, where --find-links looks, and list it there."""
    storage = FolderStorage(folder, top=".")
    checksum, metadata = cached_sha256(wheel), _read_metadata(wheel)
    if storage.checksum(name) != checksum:
        storage.put(name, wheel)
    storage.update(f"{name}.metadata", lambda _: metadata)
    project = place_of(name).partition("/")[0]
    _list(storage, ".", {project: {name: _link(f"../{quote(name)}", checksum, metadata)}})
    storage.commit()


def _parse_records(index: str, text: bytes, has_releases: bool) -> IndexRecords:
    """Parse an index's gpuforge.json.

    A damaged file counts as empty. That loses no wheel, since one that it does not name is left alone.
    """
    if schema_of(text.decode(errors="replace")) > SCHEMA:
        raise GpuforgeError(f"{index} was written by a newer gpuforge", "Upgrade gpuforge.")
    return IndexRecords.parse(text, has_releases) or IndexRecords()


def _overwrite_error(wheel: Path, others: IndexRecords) -> GpuforgeError:
    """Return the error for a wheel that a build may not overwrite."""
    projects = [name for record in others.records if wheel.name in record.wheels for name in record.projects]
    if wheel.name in others.published:
        why, step = "is published", "Raise the build number, or the version, in the recipe."
    elif projects:
        why, step = f"is from another project, {', '.join(projects)}", "Give one of them another name."
    else:
        why, step = "is from no build that the index records", "Raise the build number, or delete that file."
    return GpuforgeError(
        f"{wheel} {why}, and this build would overwrite it", f"{step} Or choose another --output."
    )


def _add_files(
    storage: Storage,
    top: str,
    wheels: Sequence[Path],
    checksums: Mapping[str, str],
    address: Callable[[str], str] = quote,
) -> None:
    """Store the wheels and their metadata files, and then link them from the pages under `top`."""
    links: dict[str, dict[str, Attributes]] = {}  # by project, and by file
    for wheel in sorted(wheels, key=lambda path: path.name):
        place = place_of(wheel.name)
        metadata = _read_metadata(wheel)
        checksum = checksums[wheel.name]
        if storage.checksum(f"{top}/{place}.metadata") != hashlib.sha256(metadata).hexdigest():
            storage.put(f"{top}/{place}.metadata", metadata)
        if storage.checksum(f"{top}/{place}") != checksum:
            storage.put(f"{top}/{place}", wheel)
        links.setdefault(place.partition("/")[0], {})[wheel.name] = _link(
            address(wheel.name), checksum, metadata
        )
    _list(storage, top, links)


def _list(storage: Storage, top: str, links: Mapping[str, Mapping[str, Attributes]]) -> None:
    """Add the links to their projects' pages, and those to the page at `top`."""
    for project, project_links in links.items():
        key = f"{top}/{project}/{PAGE}"
        storage.update(key, partial(_page_with_wheels, key, project_links))
    if links:
        storage.update(f"{top}/{PAGE}", partial(_page_with_projects, f"{top}/{PAGE}", links))


def _page_with_wheels(key: str, links: Mapping[str, Attributes], content: bytes) -> bytes:
    """Return a project's page with the links added. Refuse a page that is not a list of wheels."""
    page = _parse_page(content)
    if not page.is_ours and not any(name.endswith(".whl") for name in page.names):
        raise GpuforgeError(
            f"the channel's {key} is no list of wheels, and gpuforge did not write it",
            "Installers look for the wheels there. Move that file, and run the command again.",
        )
    return _encoded(page.edited(links))


def _page_with_projects(key: str, projects: Collection[str], content: bytes) -> bytes:
    """Return the index's top page with links to the projects, unless someone else wrote it."""
    page = _parse_page(content)
    if page.is_ours:
        return _encoded(page.edited({project: {"href": f"{project}/"} for project in projects}))
    if not page.names.issuperset(projects):  # installers go straight to a project's own page
        logging.getLogger(__name__).info("%s is left as it is, since gpuforge did not write it", key)
    return content


def _remove_links(storage: FolderStorage, top: str, wheels: Collection[str]) -> None:
    """Remove the wheels from their projects' pages, and then any project whose page is empty."""

    def remove_from_page(key: str, names: Collection[str]) -> bool:
        """Remove the links, and the page if it has no others. Return whether it has gone."""
        text = _parse_page(storage.read(key)).edited({}, names)
        if text == BLANK:
            storage.remove(key)
        else:
            storage.update(key, lambda _: _encoded(text))
        return text == BLANK

    projects = sorted({place_of(name).partition("/")[0] for name in wheels})
    gone = [project for project in projects if remove_from_page(f"{top}/{project}/{PAGE}", wheels)]
    if gone and _parse_page(storage.read(f"{top}/{PAGE}")).is_ours:
        remove_from_page(f"{top}/{PAGE}", gone)


def _parse_page(content: bytes) -> Page:
    return Page(content.decode(errors="surrogateescape") or BLANK)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _read_metadata(wheel: Path) -> bytes:
    with zipfile.ZipFile(wheel) as archive:
        # Older wheels spell the project's name differently there.
        names = [name for name in archive.namelist() if name.endswith(".dist-info/METADATA")]
        return archive.read(min(names, key=lambda name: name.count("/")))


def _link(url: str, checksum: str, metadata: bytes) -> Attributes:
    """Return the HTML attributes of a wheel's link: its hash, its metadata's hash and Requires-Python."""
    attributes = {"href": f"{url}#sha256={checksum}"}
    for key in ("data-core-metadata", "data-dist-info-metadata"):  # the second is for older installers
        attributes[key] = f"sha256={hashlib.sha256(metadata).hexdigest()}"
    if python := BytesHeaderParser().parsebytes(metadata)["Requires-Python"]:
        attributes["data-requires-python"] = str(python)
    return attributes
