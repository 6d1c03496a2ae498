"""Searches a package's files, and rewrites the parts of a .conda file."""

import io
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from conda_package_streaming.package_streaming import stream_conda_component

from gpuforge.util.zstd import CompressionParameter, ZstdFile

_CHUNK = 4 << 20
_LEVEL = 15  # rattler-build's default

Rewrite = Callable[[tarfile.TarFile, tarfile.TarFile], None]  # reads the first archive, and writes the second


def search(package: Path, component: str, needles: Collection[bytes]) -> dict[bytes, list[str]]:
    """Return the files that hold each of the needles. `component` is info or pkg."""
    found: dict[bytes, list[str]] = {}
    if not needles:
        return found
    with package.open("rb") as stream:
        for archive, member in stream_conda_component(str(package), stream, component):
            held = {
                needle
                for needle in needles
                if needle in f"{member.name} {member.linkname}".encode(errors="replace")
            }
            if member.isreg() and (content := archive.extractfile(member)):
                held |= held_in(content, needles)
            for needle in held:
                found.setdefault(needle, []).append(member.name)
    return found


def held_in(content: IO[bytes], needles: Collection[bytes]) -> set[bytes]:
    held, window = set(), b""
    overlap = max(map(len, needles))
    while chunk := content.read(_CHUNK):
        window = window[-overlap:] + chunk
        held |= {needle for needle in needles if needle in window}
    return held


def rewrite(package: Path, info: Rewrite, payload: Rewrite | None = None, threads: int = 1) -> None:
    """Rewrite the payload, if a function is given for it, and then info/.

    The new file's bytes depend only on what the functions write: not on the time, nor on `threads`.
    """
    rewritten = package.with_name(f".{package.name}.partial")
    with zipfile.ZipFile(package) as old, zipfile.ZipFile(rewritten, "w") as new:
        # metadata.json comes first, and info/ last, where a reader of byte ranges looks for it.
        for entry in sorted(old.infolist(), key=lambda entry: entry.filename.replace("info-", "z", 1)):
            change = {"info": info, "pkg": payload}.get(entry.filename.partition("-")[0])
            copy = zipfile.ZipInfo(entry.filename)
            copy.file_size = entry.file_size  # from which zipfile knows whether it needs 64-bit fields
            with old.open(entry) as source, new.open(copy, "w") as target:
                if change:
                    with _reading(source) as reader, _writing(target, threads) as writer:
                        change(reader, writer)
                else:
                    shutil.copyfileobj(source, target)
    rewritten.replace(package)


def change_info(change: Callable[[dict[str, bytes]], None]) -> Rewrite:
    """Return a rewrite of info/. `change` edits, adds and removes the files, which it gets by their paths."""

    def rewrite_files(old: tarfile.TarFile, new: tarfile.TarFile) -> None:
        headers, files = {}, {}
        for member in old:
            headers[member.name] = member
            if member.isreg() and (content := old.extractfile(member)):
                files[member.name] = content.read()
        change(files)
        links = {name for name, member in headers.items() if member.issym()}
        for name in sorted({*files, *links}):
            header = plain_header(headers.get(name) or tarfile.TarInfo(name), 0)
            add_bytes(new, header, files.get(name, b""))

    return rewrite_files


def plain_header(member: tarfile.TarInfo, mtime: int) -> tarfile.TarInfo:
    """Return the member's header, less what depends on the builder's user, umask and clock."""
    header = tarfile.TarInfo(member.name)
    header.type, header.linkname, header.size, header.mtime = member.type, member.linkname, member.size, mtime
    header.mode = 0o755 if member.mode & 0o100 else 0o644
    return header


def add_bytes(archive: tarfile.TarFile, header: tarfile.TarInfo, data: bytes) -> None:
    header.size = len(data)
    archive.addfile(header, io.BytesIO(data))


@contextmanager
def _reading(source: IO[bytes]) -> Iterator[tarfile.TarFile]:
    with ZstdFile(source) as unpacked, tarfile.open(fileobj=unpacked, mode="r|") as archive:
        yield archive


@contextmanager
def _writing(target: IO[bytes], threads: int) -> Iterator[tarfile.TarFile]:
    """zstd gives the same bytes with any number of workers, as long as there is one."""
    options: dict[int, int] = {
        CompressionParameter.compression_level: _LEVEL,
        CompressionParameter.nb_workers: threads,
    }
    with (
        ZstdFile(target, "w", options=options) as packed,
        tarfile.open(fileobj=packed, mode="w|", format=tarfile.GNU_FORMAT) as archive,
    ):
        yield archive
