"""Reads conda packages and wheels in one pass. Binaries go, one at a time, to a nameless file."""

import bz2
import os
import stat
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from gpuforge.conda import formats
from gpuforge.facts import Artifact, metadata
from gpuforge.facts.elf import MAGIC_BYTES, is_binary, is_foreign, read_binary
from gpuforge.util.region import Region, Unreadable
from gpuforge.util.zstd import ZstdFile

SUFFIXES = (*formats.SUFFIXES, ".whl")
MAX_MEMBER_BYTES = 8 << 30
MAX_TOTAL_BYTES = 32 << 30
MAX_MEMBERS = 500_000
MAX_METADATA_BYTES = 128 << 20
_CHUNK = 256 << 10
_NEVER_BINARY = (
    ".py",
    ".pyi",
    ".pyc",
    ".h",
    ".hpp",
    ".cuh",
    ".cu",
    ".cpp",
    ".txt",
    ".json",
    ".yaml",
    ".cmake",
)


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    mode: int | None
    open: Callable[[], IO[bytes] | None]
    link: str = ""  # the target of a symbolic link


class _Header(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # tarfile would read a long name or an extended header whole, at whatever size it claims.
        if not self.isreg() and self.size > 1 << 20:
            raise Unreadable(f"{self.name}: a tar header claims {self.size} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def read_archive(path: Path, remote: IO[bytes] | None = None) -> Artifact:
    """With `remote`, which is a wheel, `path` gives only its name, and its text files are not read."""
    artifact = Artifact(str(path), "wheel" if path.suffix == ".whl" else "conda")
    place, total = "", 0
    with tempfile.TemporaryFile(buffering=0) as spool:
        try:
            artifact.size = remote.seek(0, os.SEEK_END) if remote else path.stat().st_size
            for count, member in enumerate(
                _wheel_members(remote or path) if artifact.kind == "wheel" else _conda_members(path)
            ):
                place, total = f"{member.name}: ", total + member.size
                _check_limits(member, count, total)
                _read_member(artifact, member, spool)
                place = f"after {member.name}: "
        except Unreadable as error:
            artifact.give_up(f"{place}{error}")
        except _SpoolError as error:
            raise error.args[0] from None
        except FileNotFoundError:
            artifact.give_up("there is no such file")
        except Exception as error:  # zip, tar, JSON and each decompressor fail in their own way
            artifact.give_up(f"{place}the archive is corrupt or cut short ({error})")
    if not artifact.name and artifact.complete:
        artifact.give_up(f"it has no {'METADATA' if artifact.kind == 'wheel' else 'info/index.json'}")
    if (
        artifact.kind == "wheel" and len(tags := path.stem.split("-")) >= 5
    ):  # installers go by the file's name
        metadata.describe_tags(artifact, set(tags[-2].split(".")), set(tags[-1].split(".")))
    return artifact


class _SpoolError(Exception):
    """Our disk is at fault, not the archive."""


def _check_limits(member: _Member, count: int, total: int) -> None:
    if member.size > MAX_MEMBER_BYTES:
        raise Unreadable(
            f"it expands to {member.size >> 20} MiB, over the limit of {MAX_MEMBER_BYTES >> 30} GiB"
        )
    if total > MAX_TOTAL_BYTES:
        raise Unreadable(f"the archive expands to over the limit of {MAX_TOTAL_BYTES >> 30} GiB")
    if count >= MAX_MEMBERS:
        raise Unreadable(f"the archive has over the limit of {MAX_MEMBERS} members")


def _read_member(artifact: Artifact, member: _Member, spool: IO[bytes]) -> None:
    if metadata.is_metadata(artifact, member.name) and (stream := member.open()):
        if member.size > MAX_METADATA_BYTES:
            raise Unreadable(f"it is over the limit of {MAX_METADATA_BYTES >> 20} MiB for metadata")
        metadata.describe(artifact, member.name, stream.read())
    if artifact.kind == "conda" and member.name.startswith("info/"):
        return
    artifact.members[member.name] = member.mode
    if member.link:
        artifact.links[member.name] = member.link
    if not (stream := member.open()):
        return
    if member.name.endswith(".py"):
        artifact.loads_by_hand = artifact.loads_by_hand or metadata.opens_libraries(stream.read(_CHUNK))
        return
    chunk = stream.read(MAGIC_BYTES)
    if is_foreign(member.name, chunk):
        artifact.foreign.append(member.name)
    if not is_binary(chunk):
        return
    spool.seek(0)
    while chunk:
        try:
            spool.write(chunk)
        except OSError as error:
            raise _SpoolError(OSError(error.errno, error.strerror, tempfile.gettempdir())) from None
        chunk = stream.read(_CHUNK)
    try:
        artifact.binaries.append(read_binary(member.name, Region(spool.fileno(), 0, spool.tell())))
    except Unreadable as error:
        artifact.errors.append(f"{member.name}: {error}")


def _wheel_members(source: Path | IO[bytes]) -> Iterator[_Member]:
    with zipfile.ZipFile(source) as archive:
        for info in archive.infolist():
            mode = stat.S_IMODE(info.external_attr >> 16) or 0o644  # an archive from Windows has none
            if not isinstance(source, Path) and info.filename.endswith(_NEVER_BINARY):
                yield _Member(info.filename, info.file_size, mode, lambda: None)
            elif not info.is_dir():
                yield _Member(info.filename, info.file_size, mode, partial(archive.open, info))


def _conda_members(path: Path) -> Iterator[_Member]:
    if path.name.endswith(formats.LEGACY):
        with bz2.open(path) as stream:
            yield from _tar_members(stream)
        return
    with zipfile.ZipFile(path) as archive:
        for part in ("info-", "pkg-"):
            name = next((name for name in archive.namelist() if name.startswith(part)), None)
            if name is None:
                raise Unreadable(f"it has no {part}*.tar.zst")
            with archive.open(name) as packed, ZstdFile(packed) as unpacked:
                yield from _tar_members(unpacked)


def _tar_members(stream: Any) -> Iterator[_Member]:
    with tarfile.TarFile(fileobj=stream, tarinfo=_Header) as archive:
        while info := archive.next():
            name = info.name.removeprefix("./")
            if info.isreg():
                yield _Member(name, info.size, info.mode, lambda info=info: archive.extractfile(info))  # type: ignore[misc]
            elif not info.isdir():
                # A hard link names its target from the archive's top.
                target = "../" * name.count("/") + info.linkname if info.islnk() else info.linkname
                yield _Member(name, 0, None, lambda: None, target)
    # tarfile takes a damaged header for the end. Reading on shows that, and makes the checksums count.
    if stream.read(4 << 20).strip(b"\0"):
        raise Unreadable("a tar header is corrupt")
