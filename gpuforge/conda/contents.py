"""Searches a package's files, and rewrites its metadata."""

import io
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import IO

from conda_package_streaming.package_streaming import stream_conda_component

from gpuforge.util.zstd import ZstdFile

_CHUNK = 4 << 20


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


def rewrite_info(package: Path, change: Callable[[str, bytes], bytes], added: Mapping[str, bytes]) -> None:
    """Pass each file of a .conda's info/ through `change`, and add more. The payload is copied as it is."""
    rewritten = package.with_name(f".{package.name}.partial")
    with zipfile.ZipFile(package) as old, zipfile.ZipFile(rewritten, "w") as new:
        for entry in old.infolist():
            copy = zipfile.ZipInfo(entry.filename, entry.date_time)
            copy.file_size = entry.file_size  # from which zipfile knows whether it needs 64-bit fields
            with old.open(entry) as source, new.open(copy, "w") as target:
                if entry.filename.startswith("info-"):
                    _rewrite_tar(source, target, change, added)
                else:
                    shutil.copyfileobj(source, target)
    rewritten.replace(package)


def _rewrite_tar(
    source: IO[bytes], target: IO[bytes], change: Callable[[str, bytes], bytes], added: Mapping[str, bytes]
) -> None:
    with (
        ZstdFile(source) as unpacked,
        ZstdFile(target, "w") as packed,
        tarfile.open(fileobj=unpacked, mode="r|") as old,
        tarfile.open(fileobj=packed, mode="w|") as new,
    ):
        for member in old:
            if member.isreg() and (content := old.extractfile(member)):
                _add(new, member, change(member.name, content.read()))
            else:
                new.addfile(member)
        for name, data in added.items():
            _add(new, tarfile.TarInfo(name), data)


def _add(archive: tarfile.TarFile, member: tarfile.TarInfo, data: bytes) -> None:
    member.size = len(data)
    archive.addfile(member, io.BytesIO(data))
