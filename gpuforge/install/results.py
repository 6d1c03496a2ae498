"""What `install` gives a program or the command line."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpuforge.toolchain.choice import ToolkitChoice

Origin = Literal["prebuilt", "kept", "built", "installed"]


@dataclass(frozen=True)
class InstallStep:
    """What happens to one package."""

    name: str
    version: str
    action: Literal["add", "replace", "leave", "remove"]
    origin: Origin  # "kept" is a wheel that an earlier run has built
    location: str = ""  # the address of the wheel, or of the sources
    old_version: str | None = None
    reason: str = ""  # why the installed one is replaced or removed
    verdict: str | None = None  # on its GPU code, if it was read
    is_named: bool = False  # or else another package requires it


@dataclass(frozen=True)
class SkippedFile:
    """A wheel or an sdist that was not taken."""

    name: str
    version: str
    file: str
    reason: str


@dataclass(frozen=True)
class Installation:
    """The result of `install`."""

    environment: Path
    python: str
    torch: str | None
    machine: str
    dry_run: bool
    packages: tuple[InstallStep, ...]
    skipped: tuple[SkippedFile, ...] = ()
    deferred: tuple[str, ...] = ()  # in a dry run, what can be chosen only once torch is installed
    imported: tuple[str, ...] = ()  # the modules that were imported afterwards
    saved: tuple[Path, ...] = ()  # the wheels in the folder of -o
    toolkit: ToolkitChoice | None = None  # the ROCm that compiles the sources, if any does
    warnings: tuple[str, ...] = ()
