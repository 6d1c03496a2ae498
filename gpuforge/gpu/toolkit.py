"""The facts about a vendor's compiler and libraries that recipes are written and fixed with."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuforge.util.versions import Version

PREPROCESSOR = Path(__file__).with_name("ccache_preprocess.sh")


@dataclass(frozen=True)
class DefaultVariant:
    """A variant that `init` writes."""

    name: str
    settings: Mapping[str, str]
    optional: bool = False  # a channel may lack its compiler
    optional_with_torch: bool = False  # a channel may lack its pytorch


@dataclass(frozen=True)
class Shim:
    """Packages that gpuforge puts together where a channel has the vendor's runtime and not its headers."""

    description: str
    folder: Path  # holds their files, in which @MAJOR@ and @MINOR@ are replaced
    packages: Mapping[str, Sequence[str]]  # where each package installs those files
    releases: str  # a pattern for the releases that they can serve
    default_release: str
    runtime: str  # the package that they depend on
    headers_for: str  # the package that also gets the headers
    headers_from: str  # a spec for some package that carries a copy of them
    headers_below: str  # where that copy lies
    headers_folder: str  # the one folder of it that is taken
    # Specs for packages that carry a later release's headers, by that release. They go over the first copy.
    newer_headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LibraryWheel:
    """A vendor's own wheel of some of its libraries."""

    requirement: str
    folders: tuple[str, ...]  # where they lie, from site-packages, in all the releases that it allows


@dataclass(frozen=True)
class Toolkit:
    """How the vendor's toolkit appears in variant files and in conda packages."""

    name: str
    version_keys: tuple[str, ...]  # the variant keys that may give its release; `init` uses the first
    archs_key: str
    variants: Sequence[DefaultVariant]  # by rising rank
    package_prefix: str  # a build that requires a package whose name starts so uses this toolkit
    compilers: tuple[str, ...]  # how the names of its compilers' packages start
    release_package: str  # the package whose version holds the others to one release
    usual_cards: tuple[str, ...] = ()  # for machines.toml, as hardware.toml writes them
    always_required: tuple[str, ...] = ()  # packages that every draft has, whatever the project looks for
    package_forms: tuple[str, ...] = ()  # how it names the package of a library, with {} for that
    file_tags: tuple[str, ...] = ()  # what the names of files built for a release or a GPU contain
    library_words: tuple[str, ...] = ()  # patterns for the names of packages that hold its code
    runtime_library: str = ""  # its file's name, up to .so
    runtimes_share_state: bool = False  # whether two copies of it in one process know each other's handles
    runtime_wheel: str = ""  # how the name of its runtime's wheel starts, whose version is the toolkit's
    release_wheels: tuple[str, ...] = ()  # likewise, of all its wheels that have the toolkit's version
    torch_library: str = ""  # the file that only a torch for these GPUs has
    torch_build: str = ""  # how the build string of conda-forge's pytorch for them starts, if it has one
    torch_version_name: str = ""  # the variable in torch/version.py that has its release
    torch_archs_variable: str = ""  # the environment variable that gives torch's builds their architectures
    # The packages with the headers that torch's own include, each with one of those headers.
    torch_headers: Mapping[str, str] = field(default_factory=dict)
    installed_folders: tuple[str, ...] = ()  # globs for where pip or conda puts an include/ and a lib/ of it
    # Takes a release and a platform, and returns the specs of a toolchain's programs and of its libraries.
    packages: Callable[[Version, str], tuple[Sequence[str], Sequence[str]]] | None = None
    wheel_prefixes: tuple[str, ...] = ()  # pip packages whose versions are tied to one release
    shim: Shim | None = None
    system_folder: str = ""  # where the vendor's installer puts it, if that is laid out as an environment is
    # Paths at which build files expect it, each with the variable that says where it really is.
    expected_at: Mapping[str, str] = field(default_factory=dict)
    # Scripts that answer for the target's GPUs in a build, each named as the program that it replaces.
    program_shims: tuple[Path, ...] = ()
    # The release that each of its runtime's newer functions came with.
    function_releases: Mapping[str, Version] = field(default_factory=dict)
    # Packages of static libraries, each with some bytes that show that a binary holds a copy.
    static_runtimes: Mapping[str, bytes] = field(default_factory=dict)
    wheel_label: str = ""  # of a wheel's local version, with {major} and {minor}; by default, the back end
    # Takes the name of one of its libraries and its major version, and returns the vendor's wheel with it.
    library_wheel: Callable[[str, int], LibraryWheel | None] = lambda file_name, major: None
    machine_libraries: str = ""  # a pattern for those that a wheel must take from the machine, or from torch


@dataclass(frozen=True)
class DetectionPatterns:
    """How a project's sources and its build show that they use the toolkit. `init` looks for these."""

    language: str  # as CMake calls it
    compiler: str
    source_ending: str
    include: re.Pattern[bytes]
    cmake_packages: tuple[str, ...]  # as for find_package; the first is the namespace of its targets
    option_words: re.Pattern[str]  # in the name or the value of an option that chooses it
    programs: tuple[str, ...]  # its compilers in the build environment
    gpu_flags: re.Pattern[str]  # a flag that shows that a command compiles its GPU code
    arch_names: re.Pattern[str]  # the architectures in such a command
    macros: tuple[str, ...]  # flags with which gcc's preprocessor includes what that compiler's would
    switch_word: str  # a pattern for how the name of a variable that turns it on ends
    extra_names: tuple[str, ...]  # of the Python extras that hold its requirements
    usual_folder: str  # a pattern, for Python and for sed, of where the vendor's installer puts it
    conda_folder: str  # what takes that folder's place in a build
    borrowed_endings: tuple[str, ...] = ()  # other vendors' endings, which its sources often have
    given: tuple[str, ...] = ()  # CMake packages and libraries that its compiler brings along
    compiler_headers: tuple[str, ...] = ()  # globs for its compiler's, beyond those in packages.toml
    device_link_flags: tuple[str, ...] = ()  # with these, only machine code is kept
    cxx_compilers: tuple[
        str, ...
    ] = ()  # for GPU code in C++ files: one that needs flags, and one that does not
    run_time_compiler: tuple[str, ...] = ()  # the requirements of a package that calls the compiler
    openmp: str = ""  # the OpenMP package of those compilers
    set_variables: str = ""  # a pattern for the environment variables that its part of toolchain.sh sets
    # The variant's architectures as build.sh has them: bare and between semicolons, and in torch's spelling.
    plain_archs: str = ""
    torch_archs: str = ""
    also_compiles: tuple[str, ...] = ()  # the endings of other languages' sources that may suit it
    enabling_flag: str = ""  # the C++ compiler's flag that turns it on, where CMake has no language for it

    @property
    def target_prefix(self) -> str:
        """How the names of its CMake targets start."""
        return f"{self.cmake_packages[0]}::"
