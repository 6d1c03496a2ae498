"""Reads the files of a package that lies unpacked on the disk."""

import os
import stat
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from gpuforge.facts import LIBRARY_NAME, Artifact, Binary
from gpuforge.facts.elf import MAGIC_BYTES, is_binary, is_foreign, read_binary
from gpuforge.gpu.code import GpuCode
from gpuforge.util.region import Region, Unreadable


class _LazyBinary(Binary):
    """A linked file whose GPU code is read on first use. In a toolkit's libraries that takes seconds."""

    _file: Path

    @classmethod
    def of(cls, binary: Binary, file: Path) -> Binary:
        # The constructor stays the dataclass's, since `dataclasses.replace` calls it.
        lazy = cls(**vars(binary))
        del lazy.code
        lazy._file = file
        return lazy

    @cached_property
    def code(self) -> GpuCode:  # type: ignore[override]
        try:
            with self._file.open("rb", buffering=0) as stream:
                return read_binary(self.path, Region(stream.fileno(), 0, self.size)).code
        except (Unreadable, OSError) as error:
            code = GpuCode()
            code.add_unknown(f"code that cannot be read ({error})", backend="")
            return code


def read_members(
    artifact: Artifact,
    root: Path,
    names: Iterable[str],
    wanted: Callable[[str], bool] = lambda name: True,
    lazily: bool = False,
) -> None:
    """Add the files to the artifact. Only those whose names are `wanted` are opened.

    With `lazily`, GPU code is read on first use, so the files must stay as they are until then.
    """
    for name in names:
        path = f"{root}/{name}"  # a Path would take longer to make than the system call
        try:
            status = os.lstat(path)
            is_file = stat.S_ISREG(status.st_mode)
            artifact.members[name] = stat.S_IMODE(status.st_mode) if is_file else None
            if stat.S_ISLNK(status.st_mode):
                artifact.links[name] = str(Path(path).readlink())
                if artifact.environment and wanted(name) and _leads_to_a_cache(Path(path), root):
                    _read_member(artifact, name, path, Path(path).stat().st_size, lazily)
            elif is_file and wanted(name):
                _read_member(artifact, name, path, status.st_size, lazily)
        except (FileNotFoundError, NotADirectoryError):
            artifact.gone.append(name)
        except (Unreadable, OSError) as error:
            artifact.errors.append(f"{name}: {error}")
            artifact.unread.append(name)


def _leads_to_a_cache(link: Path, root: Path) -> bool:
    """Return whether a link stands for a file that the installer keeps outside the environment."""
    return link.readlink().is_absolute() and link.is_file() and not link.resolve().is_relative_to(root)


def _read_member(artifact: Artifact, name: str, path: str, size: int, lazily: bool) -> None:
    with Path(path).open("rb", buffering=0) as stream:
        head = stream.read(MAGIC_BYTES)
        if not is_binary(head) and not is_foreign(name, head) and LIBRARY_NAME.search(name):
            artifact.not_elf[name] = size
        if is_foreign(name, head):
            artifact.foreign.append(name)
        elif ".so" in name and not head.strip(b"\0"):
            artifact.unread.append(name)
        elif is_binary(head):
            binary = read_binary(name, Region(stream.fileno(), 0, size), with_code=not lazily)
            is_lazy = lazily and binary.kind == "linked"
            artifact.binaries.append(_LazyBinary.of(binary, Path(path)) if is_lazy else binary)
