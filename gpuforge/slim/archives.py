"""Writes a slimmed copy of a wheel or a conda package, under a name that shows what it is."""

import csv
import io
import json
import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from conda_package_streaming.package_streaming import stream_conda_component

from gpuforge.conda import formats
from gpuforge.conda.package import RECORD_KEY
from gpuforge.conda.unpacking import Member
from gpuforge.errors import BadInput
from gpuforge.facts import Artifact
from gpuforge.gpu.arch import Arch
from gpuforge.slim.library import slim_file
from gpuforge.slim.results import SlimmedFile
from gpuforge.util.digest import as_in_record, file_digest
from gpuforge.util.nesting import load_json
from gpuforge.util.region import Unreadable
from gpuforge.util.zstd import ZstdFile

_LEVEL = 12
_DESCRIPTIONS = ("info/index.json", "info/paths.json", "info/about.json")
_SIGNATURES_AND_RECORD = re.compile(r"[^/]+\.dist-info/RECORD(\.jws|\.p7s)?")


class ArchiveCopy:
    """`files` gains each binary as the copy is written. `scratch` is a folder for one binary at a time."""

    def __init__(self, artifact: Artifact, gpus: Sequence[Arch], scratch: Path) -> None:
        self._artifact, self._gpus, self._scratch = artifact, gpus, scratch
        self._holders = {binary.path for binary in artifact.binaries if binary.code}
        self._words = ["slim", *(re.sub(r"[^a-z0-9]", "", str(gpu)) for gpu in gpus)]
        self.files: list[SlimmedFile] = []

    @property
    def name(self) -> str:
        if self._artifact.kind == "conda":
            return "_".join([self._artifact.label, *self._words]) + formats.CURRENT
        project, _, *tags = Path(self._artifact.path).name.split("-")
        if len(tags) < 3:
            raise BadInput(f"{self._artifact.path} is not named as a wheel is", "Give it back its own name.")
        return "-".join([project, self._wheel_version, *tags])

    def write(self, target: Path) -> None:
        with zipfile.ZipFile(target, "w") as copy:
            if self._artifact.kind == "conda":
                self._write_conda(copy)
            else:
                self._write_wheel(copy)

    def _slimmed(self, name: str, content: IO[bytes]) -> Path:
        """Return a file with the member's new content."""
        old, new = self._scratch / "old", self._scratch / "new"
        with old.open("wb") as stream:
            shutil.copyfileobj(content, stream)
        if name not in self._holders:
            return old
        self.files.append(slim_file(name, old, new, self._gpus))
        return old if self.files[-1].left_alone else new

    @property
    def _wheel_version(self) -> str:
        """A local version still meets a requirement for the public one."""
        version = self._artifact.version
        return f"{version}{'.' if '+' in version else '+'}{'.'.join(self._words)}"

    def _write_wheel(self, copy: zipfile.ZipFile) -> None:
        stem = "-".join(self.name.split("-")[:2])
        record, rows = f"{stem}.dist-info/RECORD", []
        with zipfile.ZipFile(self._artifact.path) as wheel:
            for member in wheel.infolist():
                if member.is_dir() or _SIGNATURES_AND_RECORD.fullmatch(member.filename):
                    continue
                name = re.sub(r"^[^/]+-[^/]+(?=\.(dist-info|data)/)", lambda _: stem, member.filename)
                with wheel.open(member) as content:
                    file = self._slimmed(member.filename, content)
                if name == f"{stem}.dist-info/METADATA":
                    line = f"Version: {self._wheel_version}".encode()
                    file.write_bytes(re.sub(rb"(?im)^Version:[^\r\n]*", line, file.read_bytes(), count=1))
                entry = zipfile.ZipInfo(name, member.date_time)
                entry.external_attr, entry.compress_type = member.external_attr, zipfile.ZIP_DEFLATED
                entry.file_size = file.stat().st_size
                with file.open("rb") as source, copy.open(entry, "w") as sink:
                    shutil.copyfileobj(source, sink)
                rows.append((name, as_in_record(file_digest(file)), str(entry.file_size)))
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([*rows, (record, "", "")])
        copy.writestr(record, text.getvalue(), zipfile.ZIP_DEFLATED)

    def _write_conda(self, copy: zipfile.ZipFile) -> None:
        stem = self.name.removesuffix(formats.CURRENT)
        changed: dict[str, dict[str, object]] = {}  # by path, what is new for paths.json
        copy.writestr("metadata.json", json.dumps({"conda_pkg_format_version": 2}))
        with _new_tar(copy, f"pkg-{stem}.tar.zst") as payload:
            for member, content in self._members("pkg"):
                if content and member.name in self._holders:
                    file = self._slimmed(member.name, content)
                    member.size = file.stat().st_size
                    changed[member.name] = {"sha256": file_digest(file), "size_in_bytes": member.size}
                    with file.open("rb") as stream:
                        payload.addfile(member, stream)
                    continue
                if member.islnk() and member.linkname in changed:
                    changed[member.name] = changed[member.linkname]
                payload.addfile(member, content)
        with _new_tar(copy, f"info-{stem}.tar.zst") as info:
            for member, content in self._members("info"):
                if content and member.name in _DESCRIPTIONS:
                    data = self._described(member, content, changed)
                    member.size, content = len(data), io.BytesIO(data)
                info.addfile(member, content)

    def _members(self, part: str) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
        """The older format has both parts in one archive."""
        for archive, member in stream_conda_component(self._artifact.path, component=part):
            member.name = member.name.removeprefix("./")
            member.pax_headers = {}  # or the old size and name would stand
            if member.name.startswith("info/") == (part == "info"):
                yield member, archive.extractfile(member) if member.isreg() else None

    def _described(
        self, member: tarfile.TarInfo, stream: IO[bytes], changed: dict[str, dict[str, object]]
    ) -> bytes:
        name = member.name
        try:
            content = load_json(Member(name, member.size, None, lambda: stream).read_metadata() or b"")
        except (Unreadable, ValueError) as error:
            raise BadInput(f"{self._artifact.path}: {name}: {error}", "Fetch or build it again.") from None
        if name == "info/index.json":
            content["build"] = "_".join([content["build"], *self._words])
            # Where a channel has both, solvers take the original unless they are asked for this one.
            content["track_features"] = f"{content.get('track_features') or ''} slimmed".strip()
        elif name == "info/paths.json":
            content["paths"] = [entry | changed.get(entry["_path"], {}) for entry in content["paths"]]
        else:
            (content.get("extra") or {}).pop(RECORD_KEY, None)  # no build may take it for its own
        return json.dumps(content, indent=2).encode()


@contextmanager
def _new_tar(package: zipfile.ZipFile, name: str) -> Iterator[tarfile.TarFile]:
    with (
        package.open(name, "w", force_zip64=True) as member,
        ZstdFile(member, "w", level=_LEVEL) as packed,
        tarfile.open(fileobj=packed, mode="w|") as archive,
    ):
        yield archive
