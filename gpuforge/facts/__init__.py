"""What is in a package or a binary. The readers in this folder hold no policy, and run and load nothing."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gpuforge.facts.headers import Headers
from gpuforge.gpu.code import GpuCode

_SOURCES = (".py", ".pyi", ".pyc", ".h", ".hpp", ".cuh", ".cu", ".cpp")
NEVER_BINARY = (*_SOURCES, ".txt", ".json", ".yaml", ".cmake", ".html")  # such files need not be opened
_PIP_RECORD = re.compile(r"site-packages/([^/-]+)-([^/-]+)[^/]*\.(dist|egg)-info/(METADATA|PKG-INFO)$")
LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")


@dataclass
class Dynamic:
    """What the dynamic loader reads in a linked file, apart from the names of the libraries that it needs."""

    processor: str  # such as x86_64
    headers: Headers
    is_program: bool = False
    is_pie: bool = False  # it was linked as a position-independent program
    forbids_dlopen: bool = False
    is_python_module: bool = False
    executable_stack: bool = False
    largest_page: int = 4096  # the largest page size with which its segments can be mapped
    soname: str = ""
    rpath: tuple[str, ...] = ()  # empty if it has a RUNPATH, as the loader then ignores this
    runpath: tuple[str, ...] | None = None
    needed_versions: dict[str, list[str]] = field(default_factory=dict)  # by the library that must have them
    own_versions: frozenset[str] = frozenset()
    imports: dict[str, frozenset[bytes]] = field(default_factory=dict)  # by version, or ""; none are weak
    # A version, whether it serves those who ask for none, and its symbols joined by NUL. None if not known.
    exports: list[tuple[str, bool, bytes]] | None = None


@dataclass
class Binary:
    """What one ELF file, static library or kernel file holds and needs."""

    path: str
    # "linked" is a shared library or a program. A "kernel" is a bare cubin or AMD code object.
    kind: Literal["linked", "static", "kernel"] = "static"
    code: GpuCode = field(default_factory=GpuCode)
    needed: list[str] = field(default_factory=list)
    runpath: list[str] = field(default_factory=list)
    versions: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the newest GLIBC, GLIBCXX and CXXABI
    python_abi: str | None = None  # "abi3", "cp310" or "untagged", if it imports a Python symbol
    torch_abi: Literal["stable", "unstable"] | None = None
    string_abi: Literal["cxx11", "pre-cxx11"] | None = None  # of std::string in its torch symbols
    dynamic: Dynamic | None = None  # if it is linked
    has_xla_handlers: bool = False  # as a JAX extension does
    numpy_abi: Literal[1, 2] | None = None  # of the headers that it was built with, if it uses NumPy's C API
    size: int = 0  # in bytes

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class SdkNeed:
    """A vendor's SDK that a package was built with, and that no channel has."""

    name: str  # of the variant
    version: str
    libraries: tuple[str, ...]  # those that the machine's copy must provide
    run_paths: tuple[str, ...] = ()  # the folders in which its binaries may look for them

    @property
    def placement(self) -> str:
        """Where users must put its libraries, as the end of a sentence."""
        return f"with its libraries {''.join(f'in {path} or ' for path in self.run_paths)}on LD_LIBRARY_PATH"

    def __str__(self) -> str:
        return " ".join(filter(None, ("the SDK of", self.name, self.version and f"(version {self.version})")))


@dataclass(eq=False)
class Artifact:
    """A package, in an archive or installed, or a file on its own."""

    path: str
    kind: Literal["conda", "wheel", "file"]
    name: str = ""
    version: str = ""
    build: str = ""
    platform: str = ""  # a conda subdir, or a wheel's platform tags joined by dots
    python_abi: str | None = None  # "abi3" or "cp312"
    depends: list[str] = field(default_factory=list)  # in the language of its kind
    constrains: list[str] = field(default_factory=list)
    prefixes: set[str] = field(default_factory=set)  # absolute paths that stand for the environment
    environment: str | None = None  # where it is installed
    members: dict[str, int | None] = field(default_factory=dict)  # with their modes; None for a link
    binaries: list[Binary] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    complete: bool = True  # whether its metadata and its list of members were read whole
    foreign: list[str] = field(default_factory=list)  # binaries for Windows or macOS, which are not read
    links: dict[str, str] = field(default_factory=dict)  # the targets of an archive's symbolic links
    loads_by_hand: bool = False  # whether Python code that is not at hand opens libraries itself
    gone: list[str] = field(default_factory=list)  # files that its record lists, and that are not there
    unread: list[str] = field(default_factory=list)  # binaries that could not be read, and empty libraries
    damaged: list[str] = field(default_factory=list)  # those of them that differ from its record
    not_elf: dict[str, int] = field(default_factory=dict)  # other files named as libraries, with their sizes
    installer: str = ""  # of an installed wheel, such as pip or uv
    digests: dict[str, str] = field(default_factory=dict)  # what its record says that each file holds
    size: int | None = None  # of an archive, in bytes
    sdk: SdkNeed | None = None
    sources: dict[str, bytes] = field(default_factory=dict)  # the Python files of an archive with binaries
    project: str = ""  # the folder of its sources, if Python imports it from there
    import_names: dict[str, str] = field(default_factory=dict)  # of its folders outside site-packages

    @property
    def label(self) -> str:
        return "-".join(filter(None, (self.name, self.version, self.build))) or self.path

    @property
    def pip_versions(self) -> dict[str, str]:
        """The names under which pip sees a conda package, with their versions. Vendored ones do not count."""
        paths = (path for path in self.members if "-info/" in path and self.kind == "conda")
        return {match[1]: match[2] for path in paths if (match := _PIP_RECORD.search(path))}

    @property
    def is_for_another_system(self) -> bool:
        """Whether it is for Windows or macOS. Others may hold such binaries too, as pip does."""
        return bool(self.foreign) and self.platform.startswith(("win", "osx", "macosx"))

    def mark_incomplete(self, cause: str) -> None:
        """Record why the rest of the package could not be read."""
        self.errors.append(cause)
        self.complete = False

    def describe_conda(self, index: Mapping[str, object]) -> None:
        """Fill in the name, version and requirements from info/index.json, or from a record in conda-meta."""
        self.name, self.version, self.build = (str(index[key]) for key in ("name", "version", "build"))
        self.platform = str(index.get("subdir", ""))
        self.depends, self.constrains = (_strings(index.get(key)) for key in ("depends", "constrains"))
        for name, _, bound in (spec.partition(" ") for spec in self.depends):
            if name == "python_abi" and bound.startswith("3."):
                digits = "".join(bound.split()[0].split(".")[:2])
                is_free_threaded = bound.endswith("t")
                self.python_abi = f"cp{digits}t" if is_free_threaded else f"cp{digits}"
        if index.get("noarch") == "python":
            self.python_abi = "abi3"


def _strings(value: object) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list) else []


def is_for_linking(path: str) -> bool:
    """Return whether a file is a stub or a compiler's copy of a system library, which is never loaded."""
    return "/sysroot/" in path or "/stubs/" in path
