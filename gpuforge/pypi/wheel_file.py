"""Writes wheels whose bytes depend only on their files, and not on the clock or the umask."""

import stat
from typing import Any
from zipfile import ZipInfo

from wheel.wheelfile import WheelFile


class ReproducibleWheel(WheelFile):
    """A wheel to write. Its RECORD is added when it is closed."""

    def add(self, name: str, content: bytes | str, mode: int = 0o644) -> None:
        """Add a file with a fixed time. Of its mode, only whether it is executable is kept."""
        entry = ZipInfo(name)
        entry.external_attr = (stat.S_IFREG | (0o755 if mode & stat.S_IXUSR else 0o644)) << 16
        super().writestr(entry, content, self.compression)

    def writestr(self, name: Any, content: Any, *_: Any) -> None:
        """WheelFile writes the RECORD through this method, and would give it the time of day."""
        self.add(name, content)
