"""The system libraries of a machine: this one's real ones, or those that manylinux guarantees."""

import os
import re
import shlex
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from gpuforge.facts import Artifact
from gpuforge.gpu.registry import vendors, versioned_driver
from gpuforge.loader import Library
from gpuforge.loader.files import read_library
from gpuforge.loader.manylinux import GLIBC, is_manylinux
from gpuforge.util.platforms import native_platform, processor
from gpuforge.util.process import capture

CACHE_FILE = "/etc/ld.so.cache"
# How the names of the symbols start in each library that a machine is taken to have, apart from glibc.
_SYMBOL_PREFIXES = {
    r"stdc\+\+": rb"_Z\w{0,12}?(S[taisbod]|9__gnu_cxx|10__cxxabiv1)|_Z(n[wa]|d[la]|T[IS]P?K?[a-zD]\w?$)|__",
    "gcc_s|atomic": rb"_Unwind_|__",
    "z": rb"(de|in)flate|gz|crc32|adler32|(un)?compress|zlib|zError|get_crc",
    "expat": rb"XML_",
    "nsl": rb"_*(yp|nis|xdr)",
    "GL": rb"gl",
    "X11|Xext|Xrender|ICE|SM": rb"_?(X|Ice|Sm|DPMS)",
    r"g(lib|object|thread)-2\.0": rb"g_|glib_",
    "gomp": rb"(GOMP|GOACC|omp|acc)_",
    "crypt": rb"x?crypt|(en|f)crypt|setkey",
    "uuid": rb"uuid_",
    "bz2": rb"BZ2_",
    "lzma": rb"lzma_",
    "zstd": rb"ZSTD_|ZDICT_",
}
# manylinux does not promise these, but they come with nearly every system or with its compiler.
_COMMON_LIBRARIES = (
    "libgomp.so.1",
    "libcrypt.so.1",
    "libuuid.so.1",
    "libbz2.so.1",
    "liblzma.so.5",
    "libzstd.so.1",
)


@dataclass(frozen=True)
class System:
    """A machine, as the loader sees it. The defaults describe one that has only what manylinux promises."""

    processor: str
    glibc: tuple[int, ...] | None = None
    page_size: int | None = None
    is_this_machine: bool = False
    library_path: Sequence[str] = ()  # LD_LIBRARY_PATH
    preload: Sequence[str] = ()  # LD_PRELOAD
    cache: Mapping[str, Sequence[str]] = field(default_factory=dict)  # ld.so.cache
    folders: Sequence[str] = ()  # searched last
    given: Collection[str] = ()  # more that a described machine is taken to have, such as an SDK's
    has_common_libraries: bool = False  # such as libgomp

    def assumes(self, name: str) -> bool:
        """Return whether the library counts as present though no file is found.

        A machine with no driver gets its verdict elsewhere, so the driver always counts.
        """
        if versioned_driver().libraries.fullmatch(name):
            return True
        if self.has_common_libraries and name in _COMMON_LIBRARIES:
            return True
        return not self.is_this_machine and (is_manylinux(name) or name in self.given)

    def command_to_drop(self, folder: str) -> str:
        """Return the shell command that takes a folder out of LD_LIBRARY_PATH."""
        rest = ":".join(other for other in self.library_path if other != folder)
        return f"export LD_LIBRARY_PATH={shlex.quote(rest)}" if rest else "unset LD_LIBRARY_PATH"


def command_to_add(folders: str) -> str:
    """Return the shell command that puts folders, joined by colons, first on LD_LIBRARY_PATH."""
    return f"export LD_LIBRARY_PATH={shlex.quote(folders)}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"


def from_the_machine(artifact: Artifact) -> list[str]:
    """Return the libraries that a package may take from the machine: its SDK's, or a GPU runtime."""
    patterns = [vendor.toolkit.machine_libraries for vendor in vendors()] if artifact.kind == "wheel" else []
    needed = {name for binary in artifact.binaries for name in binary.needed}
    runtimes = [name for name in needed if any(re.fullmatch(pattern, name) for pattern in patterns)]
    return [*runtimes, *(artifact.sdk.libraries if artifact.sdk else ())]


def left_to_the_machine(installed: Sequence[Artifact]) -> set[str]:
    """Return the libraries that an environment expects a machine to have.

    Those are its SDKs', and a GPU runtime's unless some package brings that runtime.
    """
    runtimes = [vendor.toolkit.runtime_library for vendor in vendors() if vendor.toolkit.machine_libraries]
    starts = tuple(f"{runtime}{ending}" for runtime in runtimes if runtime for ending in (".so", "-"))
    names = (member.rpartition("/")[2] for artifact in installed for member in artifact.members)
    if any(name.startswith(starts) for name in names):
        return {name for artifact in installed if artifact.sdk for name in artifact.sdk.libraries}
    return {name for artifact in installed for name in from_the_machine(artifact)}


def installed_toolkit_folder(library: str) -> str:
    """Return the folder in which a vendor's installer has put that library on this machine, or nothing."""
    toolkits = [vendor.toolkit for vendor in vendors() if vendor.toolkit.system_folder]
    named = [os.environ.get(name) for toolkit in toolkits for name in toolkit.expected_at.values()]
    folders = [f"{root}/lib" for root in (*named, *(toolkit.system_folder for toolkit in toolkits)) if root]
    return next((folder for folder in folders if Path(folder, library).exists()), "")


def this_system() -> System:
    """Return this machine, with the loader's settings from the environment."""
    cpu = processor(native_platform())
    path = os.environ.get("LD_LIBRARY_PATH", "")
    return System(
        processor=cpu,
        glibc=tuple(map(int, re.findall(r"\d+", os.confstr("CS_GNU_LIBC_VERSION") or "")[:2])),
        page_size=os.sysconf("SC_PAGE_SIZE"),
        is_this_machine=True,
        library_path=[os.path.realpath(folder) for folder in re.split("[:;]", path)] if path else (),
        preload=os.environ.get("LD_PRELOAD", "").replace(":", " ").split(),
        cache=_cached_libraries(),
        folders=(
            f"/lib/{cpu}-linux-gnu",
            f"/usr/lib/{cpu}-linux-gnu",
            "/lib64",
            "/usr/lib64",
            "/lib",
            "/usr/lib",
        ),
    )


def _cached_libraries() -> dict[str, list[str]]:
    """Return the paths that ld.so.cache lists for each library."""
    # Never from PATH, which may start in the environment that is being examined.
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin")
    listing = capture([ldconfig, "-p"], {"LC_ALL": "C"}).stdout if ldconfig else ""
    paths: dict[str, list[str]] = {}
    for name, path in re.findall(r"^\t(\S+) \(.*\) => (.+)$", listing, re.MULTILINE):
        paths.setdefault(name, []).append(path)
    return paths


def not_from(assumed: Library, names: frozenset[bytes]) -> frozenset[bytes]:
    """Return those of the symbol `names` that a system library cannot supply, though it was not read.

    The names tell: libz has `inflate` and `crc32`, but not `cudaMalloc`.
    """
    if GLIBC.fullmatch(assumed.name):
        return names - _glibc_symbols()
    pattern = re.compile(versioned_driver().symbols)
    for stem, prefixes in _SYMBOL_PREFIXES.items():
        if re.match(rf"lib({stem})\.so", assumed.name):
            pattern = re.compile(prefixes)
    return frozenset(name for name in names if not pattern.match(name))


@cache
def _glibc_symbols() -> frozenset[bytes]:
    """Return the names of the symbols in this machine's glibc, which are taken to be those of any glibc."""
    paths = (paths[0] for name, paths in _cached_libraries().items() if GLIBC.fullmatch(name))
    libraries = [library for path in paths if (library := read_library(os.path.realpath(path)))]
    groups = (names for library in libraries for _, is_default, names in library.exports if is_default)
    return frozenset().union(*groups)
