"""From what CMake looks for, to the conda-forge packages that provide it. This is a first draft."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from gpuforge.gpu.registry import vendors
from gpuforge.init.cmake import Command
from gpuforge.init.sources import INCIDENTAL, code_files
from gpuforge.init.switches import Switches
from gpuforge.init.vendored import fetched_package
from gpuforge.recipes.known_packages import KnownPackage, known_packages, known_provider

# The compilers, or every variant's own requirements, bring these.
_GIVEN = {
    "threads",
    "m",
    "dl",
    "rt",
    "pthread",
    *(name for vendor in vendors() for name in vendor.patterns.given),
}
_TOOLKIT_TARGETS = tuple(vendor.patterns.target_prefix for vendor in vendors())
_INCLUDE = re.compile(rb'(?m)^\s*#\s*include\s*[<"](\w+/[\w./+-]+)[>"]')
_AFTER_THE_NAMES = ("HINTS", "PATHS", "PATH_SUFFIXES", "DOC")
_LINKING = ("target_link_libraries", "link_libraries")


class Requirements:
    """The host packages of each back end, with those of every variant under "", and the build tools."""

    def __init__(self) -> None:
        self._host: dict[str, dict[str, None]] = {"": {}}
        self.tools: list[str] = []

    def add(self, package: KnownPackage, backend: str = "") -> None:
        if package.tool:
            self.tools.append(package.name)
        elif not any(package.name in vendor.toolkit.always_required for vendor in vendors()):
            for name in (package.name, *package.beside):
                self.add_spec("${{ mpi }}" if name == "mpich" else name, backend)

    def add_spec(self, spec: str, backend: str = "") -> None:
        known = known_packages().get(spec.split()[0])
        self._host.setdefault((known and known.backend) or backend, {})[spec] = None

    @property
    def host(self) -> dict[str, list[str]]:
        shared = self._host[""]
        return {
            key: [spec for spec in specs if not key or spec not in shared]
            for key, specs in self._host.items()
        }


def cmake_requirements(
    root: Path, commands: Sequence[Command], switches: Switches, backends: Sequence[str], notes: list[str]
) -> Requirements:
    """Return the packages for what the CMake commands look for, link or download, by back end."""
    requirements = Requirements()
    for command in commands:
        users = [backend for backend in backends if not switches.blocker(command, backend)]
        names = [name for name in _looked_for(command) if name.lower() not in _GIVEN and "$" not in name]
        if not users:
            option = switches.blocker(command, backends[0])
            if names and option in switches.defaults and option not in switches.development:
                notes.append(f"{command.where}: {names[0]} is left out, because of the value of {option}.")
            continue
        packages = list(_linked(command))
        if command.name == "fetchcontent_declare":
            packages += filter(None, [fetched_package(command, root, notes)])
        elif command.name == "externalproject_add" and "://" in " ".join(command.args):
            notes.append(f"{command.where}: this downloads during the build. Prefer a package in host.")
        elif known := next(filter(None, map(_provider, names)), None):
            packages.append(known)
        elif names:
            notes.append(
                f"{command.where}: no package is known for {names[0]}. "
                "If the build needs it, --fix looks for one."
            )
        for package in packages:
            requirements.add(package, users[0] if len(users) == 1 and users != ["cpu"] else "")
    return requirements


def included_packages(root: Path, backend: str) -> list[KnownPackage]:
    """Return the libraries of the back end's toolkit whose headers the project's own code includes."""
    headers: set[bytes] = set()
    for path in code_files(root):
        if not INCIDENTAL.search(path.relative_to(root).as_posix()):
            headers.update(_INCLUDE.findall(path.read_bytes()))
    providers = (known_provider("header", header.decode()) for header in sorted(headers))
    return [known for known in providers if known and known.backend == backend]


def _provider(name: str) -> KnownPackage | None:
    name = re.split(r"[<>=]", name)[0]
    library = name.removeprefix("lib").partition(".")[0]
    return (
        known_provider("cmake", name)
        or known_provider("pkg-config", name)
        or known_provider("library", library)
    )


def _looked_for(command: Command) -> Sequence[str]:
    """Return the names of the one thing that the command looks for."""
    if command.name == "find_package":
        return command.args[:1]
    if command.name in ("find_library", "pkg_check_modules", "pkg_search_module"):
        start = command.args.index("NAMES") if "NAMES" in command.args else 0
        words = takewhile(lambda word: word not in _AFTER_THE_NAMES, command.args[start + 1 :])
        return [word for word in words if not word.isupper()]
    return ()


def _gathers_libraries(command: Command, position: int) -> bool:
    """Whether the word at that position goes into a variable with a name such as LINK_LIBS."""
    variable = {"set": 0, "list": 1}.get(command.name, position)
    return position > variable and bool(re.search(r"(?i)_(libs|libraries)$", command.args[variable]))


def _linked(command: Command) -> Iterator[KnownPackage]:
    """Yield the known packages whose libraries the command links."""
    if command.name.startswith("pkg_"):
        yield known_packages()["pkg-config"]
    names = []
    for vendor in vendors():
        for key, library in vendor.patterns.shared_runtime.items():
            if command.after(key).lower() == "shared":
                names.append(library)
    for position, word in enumerate(command.args):
        if word.startswith(_TOOLKIT_TARGETS) and command.name in (*_LINKING, "set", "list"):
            names.append(word.partition("::")[2])
        elif (position and command.name in _LINKING) or _gathers_libraries(command, position):
            names.append(word.removeprefix("-l"))
    for name in names:
        if known := known_provider("library", name):
            yield known
