"""A vendor's toolkit as its installer or its wheels lay it out in a folder."""

from dataclasses import dataclass
from pathlib import Path

from gpuforge.util.versions import Version


@dataclass(frozen=True)
class SdkLayout:
    """Where the parts of an installed toolkit lie."""

    folder: Path
    release: Version  # of its runtime, which is what torch and the architecture tables go by
    version: str  # as the vendor names the whole, such as 7.2.4
    version_file: str  # within the folder
    compilers: Path  # the folder of the programs that DetectionPatterns.programs names
    device_libraries: Path  # what the compiler links into GPU code
    lacks: tuple[str, ...]  # the parts that a compile needs and that are not there


@dataclass(frozen=True)
class InstalledSdk:
    """A toolkit that this machine or an environment has."""

    layout: SdkLayout
    is_in_environment: bool
    found_by: str  # such as "ROCM_PATH names it"
    library_folders: tuple[Path, ...]  # where a program finds its libraries when it runs
    how_to_complete: str  # the next step if it lacks a part or a library
    is_named: bool = False  # whether the user has chosen it
