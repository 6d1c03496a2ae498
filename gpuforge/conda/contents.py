"""Searches the files of a package or a wheel, and writes .conda files."""

import io
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from conda_package_streaming.package_streaming import stream_conda_component

from gpuforge.util.atomic import Move, scratch_beside, write_file
from gpuforge.util.zstd import CompressionParameter, ZstdFile, compress

_CHUNK = 4 << 20
_LEVEL = 15  # rattler-build's default

Fill = Callable[[tarfile.TarFile], None]  # adds the members of a new archive
Rewrite = Callable[[tarfile.TarFile, tarfile.TarFile], None]  # reads the first archive, and writes the second


def search(package: Path, component: str, needles: Collection[bytes]) -> dict[bytes, list[str]]:
    """Return the files that hold each of the needles. `component` is info or pkg, and a wheel is all pkg."""
    files_by_needle: dict[bytes, list[str]] = {}
    if not needles:
        return files_by_needle
    for name, link_target, content in _files(package, component):
        names = f"{name} {link_target}".encode(errors="replace")
        held = {needle for needle in needles if needle in names}
        if content:
            held |= _needles_in(content, needles)
        for needle in held:
            files_by_needle.setdefault(needle, []).append(name)
    return files_by_needle


def _files(package: Path, component: str) -> Iterator[tuple[str, str, IO[bytes] | None]]:
    """Yield each member's name, its target if it is a link, and its content if it is a file."""
    with package.open("rb") as stream:
        if package.suffix != ".whl":
            for archive, member in stream_conda_component(str(package), stream, component):
                yield member.name, member.linkname, archive.extractfile(member) if member.isreg() else None
        elif component == "pkg":
            wheel = zipfile.ZipFile(stream)
            for name in wheel.namelist():
                yield name, "", wheel.open(name)


def _needles_in(content: IO[bytes], needles: Collection[bytes]) -> set[bytes]:
    """Return the byte strings that occur in a stream. Chunks overlap, so that none is missed at a seam."""
    held, window = set(), b""
    overlap = max(map(len, needles))
    while chunk := content.read(_CHUNK):
        window = window[-overlap:] + chunk
        held |= {needle for needle in needles if needle in window}
    return held


def write_conda(target: Path, payload: Fill | IO[bytes], info: Fill, size: int, threads: int = 1) -> None:
    """Write a .conda file in one step. Its bytes depend neither on the time nor on `threads`.

    A payload that is a stream is compressed already. `size` is a rough estimate of the file's size.
    """
    with scratch_beside(target) as scratch:
        with zipfile.ZipFile(scratch, "w") as package:
            package.writestr(zipfile.ZipInfo("metadata.json"), '{"conda_pkg_format_version":2}')
            entry = zipfile.ZipInfo(f"pkg-{target.stem}.tar.zst")
            with package.open(entry, "w", force_zip64=2 * size > zipfile.ZIP64_LIMIT) as stream:
                if callable(payload):
                    with _write_tar_zst(stream, threads) as archive:
                        payload(archive)
                else:
                    shutil.copyfileobj(payload, stream)
            # info/ comes last, where a reader of byte ranges looks for it.
            package.writestr(zipfile.ZipInfo(f"info-{target.stem}.tar.zst"), _small_tar_zst(info))
        write_file(target, Move(scratch))


def rewrite(package: Path, info: Rewrite, payload: Rewrite | None = None, threads: int = 1) -> None:
    """Rewrite a .conda file's payload, if a function is given for it, and then its info/."""
    with zipfile.ZipFile(package) as old:
        components = {name.partition("-")[0]: name for name in old.namelist()}

        def fill(component: str, change: Rewrite, new: tarfile.TarFile) -> None:
            with old.open(components[component]) as source, _read_tar_zst(source) as archive:
                change(archive, new)

        new_payload = partial(fill, "pkg", payload) if payload else old.open(components["pkg"])
        write_conda(package, new_payload, partial(fill, "info", info), package.stat().st_size, threads)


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
def _read_tar_zst(source: IO[bytes]) -> Iterator[tarfile.TarFile]:
    with ZstdFile(source) as unpacked, tarfile.open(fileobj=unpacked, mode="r|") as archive:
        yield archive


def _small_tar_zst(fill: Fill) -> bytes:
    """Return a compressed archive. For a stream of unknown size, zstd would first set up large tables."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w|", format=tarfile.GNU_FORMAT) as archive:
        fill(archive)
    return compress(buffer.getvalue(), _LEVEL)


@contextmanager
def _write_tar_zst(target: IO[bytes], threads: int) -> Iterator[tarfile.TarFile]:
    # zstd gives the same bytes with any number of workers, as long as there is one.
    options: dict[int, int] = {
        CompressionParameter.compression_level: _LEVEL,
        CompressionParameter.nb_workers: threads,
    }
    with (
        ZstdFile(target, "w", options=options) as packed,
        tarfile.open(fileobj=packed, mode="w|", format=tarfile.GNU_FORMAT) as archive,
    ):
        yield archive
