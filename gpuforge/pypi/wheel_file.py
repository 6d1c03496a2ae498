"""Writes wheels whose bytes depend only on their files, and not on the clock or the umask."""

import mmap
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from email.parser import Parser
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from wheel.wheelfile import WheelFile


class ReproducibleWheel(WheelFile):
    """A wheel to write. Its RECORD is added when it is closed."""

    def add(self, name: str, content: bytes | str | mmap.mmap, mode: int = 0o644) -> None:
        """Add a file with a fixed time. Of its mode, only whether it is executable is kept."""
        entry = ZipInfo(name)
        entry.external_attr = (stat.S_IFREG | (0o755 if mode & stat.S_IXUSR else 0o644)) << 16
        super().writestr(entry, content, self.compression)

    def add_file(self, name: str, path: Path, mode: int) -> None:
        """Add a file from the disk. It is mapped, since a library may be larger than the free memory."""
        if not path.stat().st_size:
            self.add(name, b"", mode)
            return
        with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            self.add(name, content, mode)

    def writestr(self, name: Any, content: Any, *_: Any) -> None:
        """WheelFile writes the RECORD through this method, and would give it the time of day."""
        self.add(name, content)


@dataclass
class UnpackedWheel:
    """A wheel that is being edited."""

    tree: Path
    info: Path  # its dist-info folder
    metadata: Message
    result: Path  # the edited wheel, once it is packed. A new version changes its name


def unpack_wheel(wheel: Path, tree: Path) -> Path:
    """Extract a wheel, less the RECORD that packing writes anew, and return its dist-info folder."""
    with ZipFile(wheel) as archive:
        for entry in archive.infolist():
            file = Path(archive.extract(entry, tree))
            if entry.external_attr >> 16 & stat.S_IXUSR:
                file.chmod(0o755)
    (info,) = tree.glob("*.dist-info")
    (info / "RECORD").unlink(missing_ok=True)
    return info


def pack_wheel(tree: Path, wheel: Path, compression: int = ZIP_DEFLATED) -> None:
    """Write a wheel of the files below a folder."""
    with ReproducibleWheel(wheel, "w", compression) as archive:
        for path in filter(Path.is_file, sorted(tree.rglob("*"))):
            archive.add_file(path.relative_to(tree).as_posix(), path, path.stat().st_mode)


@contextmanager
def editing_wheel(wheel: Path, folder: Path) -> Iterator[UnpackedWheel]:
    """Give a wheel's files and metadata to change, and then pack them into a folder, which may be its own."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        tree = Path(scratch).resolve() / "tree"
        info = unpack_wheel(wheel, tree)
        metadata = Parser().parsestr((info / "METADATA").read_text("utf-8"))
        unpacked, old_version = UnpackedWheel(tree, info, metadata, folder / wheel.name), metadata["Version"]
        yield unpacked
        (info / "METADATA").write_text(metadata_text(metadata), "utf-8")
        if (version := metadata["Version"]) != old_version:
            name, _, *tags = wheel.name.split("-")
            unpacked.result = folder / "-".join([name, version, *tags])
            for old in (info, *tree.glob("*-*.data")):
                old.rename(tree / f"{name}-{version}{old.suffix}")
        # The writer reads the name of the dist-info folder from that of the file.
        (info,) = tree.glob("*.dist-info")
        packed = tree.with_name(f"{info.stem}-py3-none-any.whl")
        pack_wheel(tree, packed)
        packed.replace(unpacked.result)


def metadata_text(metadata: Message) -> str:
    """Return METADATA's text. The email package's writer would fold long lines, and encode non-ASCII."""
    headers = "".join(f"{name}: {value}\n" for name, value in metadata.raw_items())
    return f"{headers}\n{metadata.get_payload()}"
