"""Imports a package's modules, loads its libraries, and checks what its programs link.

Usage: python test_loads.py PACKAGE [--every-module] [--from-pip=MODULE]... Without --every-module, only the
top-level and the compiled modules are imported. --from-pip names a module that users must install with pip.
"""

from __future__ import annotations

import json
import mmap
import os
import re
import struct
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PREFIX = Path(os.environ["PREFIX"]).resolve()
RECORDS = {
    record["name"]: record
    for record in map(json.loads, map(Path.read_bytes, PREFIX.glob("conda-meta/*.json")))
}
INSTALLED = {Path(name).name: PREFIX / name for record in RECORDS.values() for name in record["files"]}
DRIVER = r"libcuda\.so|libnvidia-[\w-]+\.so"
DYNAMIC_SYMBOLS = 11  # the type of that ELF section
GLIBC = r"lib(c|m|mvec|dl|rt|pthread|util|resolv|anl)\.so|ld-linux"
NO_GPU = (
    rf"(?i){DRIVER}|no NVIDIA driver|driver version is insufficient|InsufficientDriver|ErrorNoDevice"
    r"|\bno (\w+ )?GPUs?\b|no \w+-capable device|(CUDA|GPU) is not available|unknown compute capability"
)
BROKEN = r"undefined symbol|cannot open shared object file|No module named"
NO_FILES = (
    "it has no files. If it is an optional part, the project's build has left it out: "
    "look in the log for a header or a library that was not found."
)
UNDEFINED = r"undefined symbol: ([\w.$]+)"
# No program lends these to its plugins: they are torch's, a GPU runtime's or the C++ library's.
RUNTIME_SYMBOL = r"_Z[A-Z]*(3c10|2at|5torch|St\d)|aoti_|_*(cuda|hip)[A-Z]|__cxa"
LIBRARY = r"\.so(\.\d+)*$"
# Such a library is for others to link or preload, so it cannot count on what was loaded before it.
LINKABLE = r"(^|/)(lib[^/]*\.so(\.\d+)+|lib(64)?/lib[^/]*\.so)$"
MODULE = r".*?site-packages/([\w/]+?)(?:/__init__)?(\.py|(?:\.cpython-[\w-]+|\.abi3)?\.so)"
# Projects install these by accident, and they import tools that users do not need.
NOT_FOR_USERS = (
    r"(^|\.)((\w+_)?tests?|test(ing|_\w+)|conftest|(\w+_)?bench(mark\w*|_\w+)?|examples?|docs?|scripts|tools"
    r"|setup|__main__)(\.|$)"
)


def elf_machine(path: Path) -> bytes:
    """Return the code of the processor that an ELF file is for, or nothing for any other file."""
    if not path.is_file():
        return b""
    with path.open("rb") as stream:
        header = stream.read(20)
    return header[18:] if header.startswith(b"\x7fELF") else b""


def has_symbol(binary: Path, symbol: str) -> bool:
    with binary.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(f"{symbol}\0".encode()) >= 0


def exports(binary: Path) -> set[str]:
    """Return the symbols that a file defines for others. Only a 64-bit ELF file has any."""
    symbols: set[str] = set()
    if not elf_machine(binary):
        return symbols
    with binary.open("rb") as stream:
        content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    with content, suppress(struct.error, IndexError, OverflowError):
        start, step, count = struct.unpack_from("<Q10xHH", content, 40)
        sections = [struct.unpack_from("<4xI16xQQI", content, start + step * n) for n in range(count)]
        for kind, offset, size, link in sections:
            if kind != DYNAMIC_SYMBOLS:
                continue
            for name_offset, section in struct.iter_unpack("<I2xH16x", content[offset : offset + size]):
                if section:  # 0 stands for a symbol that it only uses
                    name = sections[link][1] + name_offset
                    symbols.add(content[name : content.find(b"\0", name)].decode(errors="replace"))
    return symbols


def defined_nowhere(library: Path, error: str) -> list[str]:
    """Return the symbols that a library lacks, and that neither Python nor any installed file defines."""
    if not re.search(UNDEFINED, error):
        return []
    # The loader's error names only the first.
    listing = subprocess.run(["ldd", "-r", library], capture_output=True, text=True, check=False)
    lacking = set(re.findall(UNDEFINED, f"{error}\n{listing.stdout}{listing.stderr}"))
    for path in (Path(sys.executable), *PREFIX.rglob("*")):
        if lacking:
            lacking -= exports(path)
    return sorted(lacking)


def linked_libraries(binary: Path) -> dict[str, str]:
    """Return each library that a file loads, with where the loader finds it in a process of its own."""
    listing = subprocess.run(["ldd", binary], capture_output=True, text=True, check=False).stdout
    places = re.findall(r"(\S+) => (.+?)(?: \(0x\w+\))?$", listing, re.MULTILINE)
    return {name: place for name, place in places if not re.match(f"{DRIVER}|{GLIBC}", Path(name).name)}


def files_built_with(package: str) -> list[Path]:
    """Return the files of a package, and of those that it pins exactly, as a part pins its core."""
    pins = {tuple(spec.split()[::2]) for spec in RECORDS[package].get("depends", ())}
    own = [
        record for name, record in RECORDS.items() if name == package or (name, record.get("build")) in pins
    ]
    return [PREFIX / name for record in own for name in record["files"]]


def is_plugin_for(host: str, binary: Path, own: list[Path]) -> bool:
    """Return whether one of the `own` files can load the library `host` first, and the binary after it."""
    if not re.search(LIBRARY, binary.name) or re.search(LINKABLE, os.path.relpath(binary, PREFIX)):
        return False
    stem = re.escape(host.partition(".so")[0].removeprefix("lib"))
    for path in filter(Path.is_file, own):
        if path.suffix == ".py":
            if re.search(rf"""\blib{stem}\b|["']{stem}(\.so|["'])""".encode(), path.read_bytes()):
                return True
        elif elf_machine(path) and has_symbol(path, host) and path.resolve() != binary:
            is_module = has_symbol(path, f"PyInit_{path.name.partition('.')[0]}")
            if is_module or has_symbol(path, "dlopen"):
                return True
    return False


def from_sdk(linked: dict[str, str]) -> set[str]:
    """Return those of a file's libraries that the variant's SDK has, or takes from the machine for itself."""
    sdk = os.environ.get("SDK") or os.environ.get("variant_sdk")  # noqa: SIM112 (a variant key)
    folders = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *([f"{sdk}/lib"] if sdk else [])]
    places = {Path(folder).resolve() for folder in folders if folder.startswith("/")}
    names = {name for name, place in linked.items() if Path(place).parent.resolve() in places}
    needed = (linked_libraries(Path(linked[name])) for name in names)
    return names | {name for listing in needed for name, place in listing.items() if place != "not found"}


def linking_faults(binary: Path, own: list[Path]) -> Iterator[str]:
    """Yield a fault for each library that is not installed, and for each of `own` that is out of reach.

    Loading the file in Python would not show the second kind, since Python's run path serves it too.
    """
    is_module = has_symbol(binary, f"PyInit_{binary.name.partition('.')[0]}")  # its import is the test
    linked = linked_libraries(binary)
    of_sdk = from_sdk(linked)
    for name, place in linked.items():
        if name in of_sdk:
            continue
        if name not in INSTALLED:
            yield f"{name}: cannot open shared object file"
        elif place == "not found" and not is_module:
            ways = [os.path.relpath(path.parent, binary.parent) for path in own if path.name == name]
            if ways and not is_plugin_for(name, binary, own):
                entry = f"$ORIGIN/{min(ways, key=len)}".removesuffix("/.")
                yield f"its run path does not lead to {name}. Add {entry} to it (CMake: INSTALL_RPATH)."


def dlopen(library: Path) -> str:
    """Return a statement that loads the library, and resolves all of its symbols."""
    return f"ctypes.CDLL({str(library)!r}, os.RTLD_NOW)"


def error_of(*statements: str) -> str:
    """Run the statements in a process of their own, and return the error, if any."""
    # An extension finds torch's libraries only once torch has loaded them.
    imports = "import ctypes, os, torch" if "pytorch" in RECORDS else "import ctypes, os"
    command = [sys.executable, "-I", "-c", "\n".join([imports, *statements, "os._exit(0)"])]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if not done.returncode:
        return ""
    # Warnings come before the traceback, and one about the GPU must not excuse another error.
    return done.stderr[max(done.stderr.find("Traceback"), 0) :].strip() or f"exit status {done.returncode}"


def attempt(*statements: str) -> tuple[str, bool]:
    """Return the statements' error, if any, and whether the cause is that there is no GPU or driver."""
    error = error_of(*statements)
    stub = next(PREFIX.glob("targets/*/lib/stubs/libcuda.so"), None)
    if stub and "libcuda.so" in error:
        # The toolkit's stub has the driver's symbols, so loading can be tested. Any call to it fails.
        error = error_of(dlopen(stub), *statements)
        return error, bool(error and (not re.search(BROKEN, error) or re.search(DRIVER, error)))
    return error, bool(re.search(NO_GPU, error))


def load(library: Path, first: tuple[Path, ...] = ()) -> tuple[str, bool]:
    """Load a library, and return what `attempt` does. `first` are loaded before it."""
    error, needs_gpu = attempt(*map(dlopen, first), dlopen(library))
    # A package may open a library by its full path first. linking_faults judges whether that is likely.
    missing = re.search(r"(\S+): cannot open shared object file", error)
    if missing and not needs_gpu and INSTALLED.get(missing[1], library) not in (library, *first):
        return load(library, (INSTALLED[missing[1]], *first))
    return error, needs_gpu


def needs_its_host(library: Path, error: str, binaries: list[Path]) -> bool:
    """Return whether the error shows only that the library expects something of the program that uses it."""
    undefined = re.search(UNDEFINED, error)
    if not undefined or re.match(RUNTIME_SYMBOL, undefined[1]):
        return "static TLS block" in error  # it can be linked, but not opened later
    if library.parent != PREFIX / "lib" or not library.name.startswith("lib"):
        return True
    hosts = {*binaries, *filter(elf_machine, PREFIX.glob("bin/*"))} - {library}
    return any(undefined[1] in exports(host) for host in hosts)


def modules_in(files: list[str], every_module: bool) -> dict[str, Path]:
    """Return the file of each module to import, by the module's name."""
    modules = {}
    for name in files:
        if not (match := re.fullmatch(MODULE, name)):
            continue
        module, path = match[1].replace("/", "."), PREFIX / name
        if match[2] == ".py":
            is_wanted = every_module or "." not in module
        else:  # without that function it is a plain library, such as one of torch operators
            is_wanted = bool(elf_machine(path)) and has_symbol(path, f"PyInit_{module.split('.')[-1]}")
        if is_wanted and not re.search(NOT_FOR_USERS, module):
            modules[module] = path
    return modules


def main(package: str, every_module: bool, from_pip: list[str]) -> None:
    files = RECORDS[package]["files"]
    faults = [] if files else [NO_FILES]
    paths = {name: PREFIX / name for name in files}
    binaries = [path for path in paths.values() if not path.is_symlink() and elf_machine(path)]
    own, processor = files_built_with(package), elf_machine(Path("/proc/self/exe"))
    for name, path in paths.items():
        if not path.exists():
            faults.append(f"{name} points to a file that is not installed")
        elif not path.is_symlink() and elf_machine(path) == processor:
            faults += [f"{name}: {fault}" for fault in linking_faults(path, own)]

    tested = set()
    for module, path in sorted(modules_in(files, every_module).items()):
        error, needs_gpu = attempt(f"__import__({module!r})")
        if needs_gpu:
            print(f"{module} is not imported, because it needs a GPU: {error.splitlines()[-1]}")
            continue
        absent = re.search(r"No module named '(\w+)'", error)
        if absent and absent[1] in from_pip:
            print(f"{module} is not imported, because it needs {absent[1]}, which users install with pip")
            continue
        tested.add(path)
        if error:
            faults.append(f"{module}: {error}")
        else:
            print(f"imported {module}")

    for library in binaries:
        if library in tested or not re.search(LIBRARY, library.name):
            continue
        label = os.path.relpath(library, PREFIX)
        if elf_machine(library) != processor:
            print(f"{label} is not loaded, because it is for another processor")
            continue
        error, needs_gpu = load(library)
        if not error:
            print(f"loaded {label}")
        elif not needs_gpu and (symbols := defined_nowhere(library, error)):
            faults.append(f"{label}: undefined symbol: {symbols[0]}")
        elif needs_gpu or needs_its_host(library, error, binaries):
            lacks = "a GPU" if needs_gpu else "the program that uses it"
            print(f"{label} is not loaded, because it needs {lacks}: {error.splitlines()[-1]}")
        else:
            faults.append(f"{label}: {error.splitlines()[-1]}")

    for fault in faults:
        print(f"error: {package} does not load by itself: {fault}", file=sys.stderr)
    sys.exit(bool(faults))


main(sys.argv[1], "--every-module" in sys.argv, re.findall(r"--from-pip=(\w+)", " ".join(sys.argv)))
