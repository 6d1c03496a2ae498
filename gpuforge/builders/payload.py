"""Rewrites a new package's files so that they are the same wherever and whenever it was built.

Every build folder's path has the same length. So, as conda does with a prefix, a fixed path can take its
place in a binary without moving anything.
"""

import hashlib
import json
import mmap
import os
import re
import shutil
import struct
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from gpuforge.builders import Job
from gpuforge.conda.channel import Channel
from gpuforge.conda.contents import add_bytes, change_info, plain_header, rewrite
from gpuforge.conda.package import read_info

_NEUTRAL = "/gpuforge/build"
_EARLIEST_MTIME = 1_577_836_800  # 2020
_MTIME_RANGE = 1 << 26  # two years
# Other binary formats may have checksums of their own.
_PATCHABLE = (b"\x7fELF", b"!<arch>\n")
# How marshal writes a string: a type, of which the top bit is a flag, and a length of one byte or of four.
_MARSHALLED = rb"(?s)(?P<kind>[zZ\xfa\xda](?=./)|[aAtu\xe1\xc1\xf4\xf5](?=..\0\0/))(?P<size>.|..\0\0)"


def neutral_folder(folder: Path) -> str:
    """Return the path that stands for a build's folder in its package."""
    return _NEUTRAL.ljust(len(os.fsencode(folder)), "_")


def normalize_payload(job: Job, build_record: str, threads: int) -> None:
    """Take the build's folder, user and time out of the package's files, and compress them.

    The files' time is derived from the build record. Were it constant, Python could keep the bytecode of an
    earlier build's file that has the same size.
    """
    package = job.channel / job.output.path
    folder = job.folder
    if not package.exists():
        return
    mtime = _EARLIEST_MTIME + int(hashlib.sha256(build_record.encode()).hexdigest(), 16) % _MTIME_RANGE
    actual, neutral = os.fsencode(folder), neutral_folder(folder).encode()
    paths = json.loads(read_info(package, ["paths.json"])["paths.json"])
    entries = {entry["_path"]: entry for entry in paths["paths"]}

    def rewrite_payload(old: tarfile.TarFile, new: tarfile.TarFile) -> None:
        for member in old:
            header = plain_header(member, mtime)
            entry = entries.get(member.name, {})  # in paths.json, which `rewrite_info` writes afterwards
            if not member.size or not (content := old.extractfile(member)):
                new.addfile(header)
            elif member.name.endswith((".pyc", ".dist-info/RECORD")):  # these change their size
                if member.name.endswith(".pyc"):
                    whole = _with_relative_name(content.read(), actual, member.name)
                else:
                    whole = _without_digests(content.read())
                whole = whole.replace(actual, neutral)
                add_bytes(new, header, whole)
                entry.update(sha256=hashlib.sha256(whole).hexdigest(), size_in_bytes=len(whole))
            else:
                with _mapped_copy(content, folder) as data:
                    if "prefix_placeholder" in entry or _is_patchable(data):
                        _replace_in_place(data, actual, neutral)
                    new.addfile(header, data)
                    entry.update(sha256=hashlib.sha256(data).hexdigest())
        _update_link_checksums(old, entries)

    def rewrite_info(files: dict[str, bytes]) -> None:
        files["info/paths.json"] = json.dumps(paths, indent=2, sort_keys=True).encode()
        as_in_json = json.dumps(str(folder))[1:-1].encode()
        for name, content in files.items():
            files[name] = content.replace(actual, neutral).replace(as_in_json, neutral)

    rewrite(package, change_info(rewrite_info), rewrite_payload, threads)
    for index in job.channel.glob("*/current_repodata.json"):  # conda-build's
        index.unlink()
    Channel(job.channel).sync()


@contextmanager
def _mapped_copy(content: IO[bytes], folder: Path) -> Iterator[mmap.mmap]:
    """Give a writable copy of the content that is mapped from a file, as it may not fit in memory."""
    with tempfile.TemporaryFile(dir=folder) as copy:
        shutil.copyfileobj(content, copy)
        copy.flush()
        with mmap.mmap(copy.fileno(), 0) as data:
            yield data


def _is_patchable(data: mmap.mmap) -> bool:
    """Return whether the file is ELF, a static library or text, in which a path can safely be overwritten."""
    return data[:8].startswith(_PATCHABLE) or data.find(b"\0", 0) < 0


def _replace_in_place(data: mmap.mmap, old: bytes, new: bytes) -> None:
    start = 0
    while (start := data.find(old, start)) >= 0:
        data[start : start + len(old)] = new
        start += len(old)


def _without_digests(record: bytes) -> bytes:
    """Return pip's RECORD without its digests, which are of files that named the build's folder."""
    return re.sub(rb"(?m),sha256=[\w-]+,\d+(?=\r?$)", b",,", record)


def _with_relative_name(bytecode: bytes, folder: bytes, path: str) -> bytes:
    """Return the bytecode with its source named by its path in the package.

    The builder compiles it in a folder with a random name.
    """
    source = os.fsencode(re.sub(r"__pycache__/([^.]+)\.[^/]*$", r"\1.py", path))
    match = re.search(_MARSHALLED + re.escape(folder), bytecode)
    if not match:
        return bytecode
    end = match.end("size") + int.from_bytes(match["size"], "little")
    if not bytecode[:end].endswith(source):
        return bytecode
    flag = match["kind"][0] & 0x80
    marshalled = struct.pack("<BI", ord("u") | flag, len(source)) + source
    return bytecode[: match.start()] + marshalled + bytecode[end:]


def _update_link_checksums(archive: tarfile.TarFile, entries: dict[str, dict[str, object]]) -> None:
    """Give each link's entry in paths.json the new checksum of the file that it leads to."""
    links = {member.name: member.linkname for member in archive.getmembers() if member.islnk()}
    for member in archive.getmembers():
        if member.issym():
            links[member.name] = os.path.normpath(Path(member.name).parent / member.linkname)
    for name in links.keys() & entries.keys():
        target = name
        for _ in links:  # no chain is longer, unless it is a circle
            target = links.get(target, target)
        if "sha256" in entries[name] and "sha256" in entries.get(target, {}):
            entries[name]["sha256"] = entries[target]["sha256"]
