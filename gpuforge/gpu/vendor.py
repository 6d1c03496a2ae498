"""What a vendor's folder provides. Its `__init__.py` has a `VENDOR`, of a subclass of `Vendor`.

Beside it lie three data files: hardware.toml (its GPUs), packages.toml (which conda package has each of its
headers and libraries) and recipe.j2 (its parts of the recipe that `init` writes).
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from gpuforge.gpu.arch import Arch
from gpuforge.gpu.code import GpuBinary, GpuCode
from gpuforge.gpu.hardware import Card, Table
from gpuforge.gpu.sdk import InstalledSdk, SdkLayout
from gpuforge.gpu.toolkit import DetectionPatterns, Toolkit
from gpuforge.gpu.verdict import Verdict
from gpuforge.util.finding import Finding
from gpuforge.util.region import Region
from gpuforge.util.versions import Version

_Arch = TypeVar("_Arch", bound=Arch)


@dataclass(frozen=True)
class KernelFile:
    """An ELF file that holds nothing but GPU code."""

    flags: int
    abi_version: int
    notes: bytes


@dataclass(frozen=True)
class RunTimeCompiler:
    """A library that compiles kernels as a program runs."""

    library: str  # how the name of its file starts
    functions: tuple[str, ...]  # those that return compiled code
    release: Callable[[str], Version | None]  # what the name of one of its package's files shows, if anything
    # Takes the functions that a file calls, the compiler's release if it is known, the GPU and the driver.
    judge: Callable[[Collection[str], Version | None, Any, Version | None], Verdict]


@dataclass(frozen=True)
class Slimmer:
    """Removes from the vendor's containers the code that some GPUs would not use."""

    signatures: tuple[bytes, ...]  # how a container starts
    # Takes a section, where a container starts in it, and the GPUs. Returns where the container ends, and
    # bytes that fit in its place, or None to leave it. Raises Unreadable if it is none.
    rewrite: Callable[[Region, int, Sequence[Any]], tuple[int, bytes | None]]
    release: Callable[[GpuBinary], int] = lambda library: 0  # the toolkit's major, if the code shows it


@dataclass(frozen=True)
class CodeReader:
    """Finds the vendor's code in binaries."""

    code_name: str  # as in "there is no CUDA code"
    read_container: Callable[[Region, GpuCode], None]
    magics: tuple[bytes, ...]  # how a container starts, when it is a file of its own
    sections: tuple[str, ...]  # the ELF sections that hold containers
    unlinked_sections: tuple[str, ...] = ()  # those whose code cannot run until it is linked
    elf_machine: int | None = None  # the e_machine of its kernel files
    read_kernel: Callable[[KernelFile, GpuCode], None] | None = None
    # What marks its code among a program's data. Each function reads from there, and returns where it ended.
    signatures: Mapping[bytes, Callable[[Region, int, GpuCode], int]] = field(default_factory=dict)
    # Readers of any further sections, by how their names start. Each takes the whole name.
    other_sections: Mapping[str, Callable[[str, Region, GpuCode], None]] = field(default_factory=dict)
    link_symbols: tuple[bytes, ...] = ()  # how the symbols start that only a device link defines
    how_to_link: str = ""
    link_formats: frozenset[str] = frozenset()  # unknown formats that only a linker takes
    compiler: RunTimeCompiler | None = None
    # Whether a library of this name keeps units for several GPUs, and uses only those that fit.
    chooses_units: Callable[[str], bool] = lambda file_name: False
    slimmer: Slimmer | None = None


@dataclass(frozen=True)
class Driver:
    """A driver whose version limits what runs. A machine has one such version, so one vendor has this."""

    virtual_package: str
    bounding_packages: tuple[str, ...]  # a bound on any of these keeps a package from older drivers
    branches: Mapping[int, Version]  # the newest toolkit release that each branch of the driver supports
    parse: Callable[[str], Version]
    major_in_name: Callable[[str], int]  # the toolkit's major version in a build string, or 0
    libraries: re.Pattern[str]  # which the machine has, and no package
    own_libraries: re.Pattern[str]  # those of them that work only with the kernel module that they came with
    symbols: bytes  # a pattern for how the names of their symbols start
    linked_names: tuple[str, ...]  # of the main one
    stub_package: str  # has a library with its symbols, for machines without it
    how_to_load_lazily: str
    how_to_bound: str
    arch_package: str  # the virtual package whose version is that of a machine's oldest GPU
    arch_version: Callable[[Any], Version]  # of one of the vendor's architectures
    # A command that shows the driver and the GPUs, and two patterns for its output that JavaScript reads too.
    status_command: str
    version_pattern: str  # its first group is something that `parse` takes
    noise_pattern: str  # what could be taken for the name of a card, and is none

    @property
    def releases(self) -> list[Version]:
        """The toolkit releases that some branch supports as its newest, the oldest first."""
        return sorted(set(self.branches.values()))

    @property
    def newest(self) -> Version:
        """The newest toolkit release that any known branch supports."""
        return max(self.branches.values())


@dataclass(frozen=True)
class Detection:
    """What this machine has of one vendor's."""

    gpus: Sequence[Arch] = ()
    driver: Version | None = None
    findings: Sequence[Finding] = ()


class Vendor(Protocol[_Arch]):
    """One maker of GPUs. The members that have a default suit most vendors."""

    name: str  # such as NVIDIA
    backend: str  # such as cuda, as in variant names, `--backends` and NAME-cuda
    folder: Path

    # Hardware
    tables: Sequence[Table[Any, Any]]  # all that hardware.toml has
    cards: Mapping[str, Card]

    def known_archs(self) -> list[str]:
        """Return the names of the architectures that the tables list."""

    # Architecture lists
    def spelt_out(self, word: str) -> str | None:
        """Return a word of a mixed list as `parse` should get it, or None if it is not this vendor's."""

    def parse(self, text: str) -> Sequence[_Arch]:
        """Return the architectures in a list. One that is well formed need not be known."""

    def for_cmake(self, archs: Sequence[_Arch]) -> str:
        """Return the list as CMake reads it."""
        return ";".join(map(str, archs))

    def with_fallback(self, archs: Sequence[_Arch]) -> Sequence[_Arch]:
        """Return a sorted list of machine code, with whatever lets later GPUs run it too."""
        return archs

    def oldest(self, archs: Sequence[_Arch]) -> Sequence[Arch]:
        """Return the oldest GPU among the architectures, for each line of GPUs that they are in."""
        return [min(arch.gpu for arch in archs)]

    def from_oldest(self, archs: Sequence[_Arch], named: Sequence[_Arch]) -> Sequence[_Arch]:
        """Return those of a variant's architectures that compiler.sh gives to a file that names some."""
        return [arch for arch in archs if not arch < self.oldest(named)[0]]

    def with_gpus(self, archs: Sequence[_Arch], gpus: Sequence[_Arch]) -> Sequence[_Arch]:
        """Return a sorted list, with those of the GPUs added that it does not name in some other way."""
        code = [arch for arch in archs if arch.is_machine_code]
        added = [gpu for gpu in gpus if not any(arch.runs_on(gpu) for arch in self.from_oldest(code, [gpu]))]
        return sorted({*archs, *added})

    # Reading code
    reader: CodeReader

    def summarise(self, code: GpuCode) -> str:
        """Return the vendor's part of the code in a few words, for a table."""

    def describe(self, code: GpuCode) -> Mapping[str, object]:
        """Return the vendor's keys in the JSON of a file."""

    # Run rules
    def holds(self, code: GpuCode, arch: _Arch) -> bool:
        """Return whether the code has kernels for a declared architecture."""

    def future_gap(self, code: GpuCode) -> tuple[str, str] | None:
        """Return a message and a fix if future GPUs would get no code, or only old code."""
        return None

    def judge(self, library: GpuBinary, gpu: _Arch, driver: Version | None) -> Verdict | None:
        """Return the verdict on running the library on the GPU, or None if it has no code that fits."""

    def is_opaque(self, file_name: str) -> bool:
        """Return whether the library keeps its kernels in a format of its own, and cannot be judged."""
        return False

    # Detection
    driver: Driver | None = None
    pci_pattern: str  # as for util.sysfs.has_pci_device
    list_command: str  # shows a user the architecture of each GPU

    def detect(self, sysfs: Path) -> Detection:
        """Return what this machine has. It must not need a toolkit."""

    # Compiler settings
    toolkit: Toolkit
    patterns: DetectionPatterns

    def newest_gcc(self, release: Version, /) -> int | None:
        """Return the newest gcc that this release of the toolkit accepts, or None if there is no limit."""
        return None

    def read_sdk(self, folder: Path, /) -> SdkLayout | None:
        """Return the layout of the toolkit that is installed in a folder, or None if it has none."""
        return None

    def find_sdks(self, import_path: Sequence[Path], /) -> list[InstalledSdk]:
        """Return the toolkits in an environment's packages and on this machine, the preferred first."""
        return []
