"""From what a dry build has looked for, to the packages that provide it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile

from gpuforge.conda.specs import spec_name
from gpuforge.facts.known_packages import KnownPackage, known_packages, known_provider
from gpuforge.fix.causes import find_causes
from gpuforge.fix.missing_files import KINDS, MOST_LOOKUPS
from gpuforge.fix.search import find_provider
from gpuforge.gpu.registry import vendors
from gpuforge.init.backends import PATTERNS
from gpuforge.init.switches import Setting
from gpuforge.probe.cmake_trace import Command
from gpuforge.probe.observation import Observation

# The compilers, or every variant's own requirements, bring these.
_GIVEN = {
    "threads",
    "m",
    "dl",
    "rt",
    "pthread",
    "omp.h",
    *(name for patterns in PATTERNS.values() for name in patterns.given),
}
_IN_EVERY_DRAFT = {name for vendor in vendors() for name in vendor.toolkit.always_required}
_TOOLKIT_TARGETS = tuple(patterns.target_prefix for patterns in PATTERNS.values())
_AFTER_THE_NAMES = ("HINTS", "PATHS", "PATH_SUFFIXES", "DOC")
# Not find_path, which also finds the project's own copy of a library. A package would hide that copy.
_HEADER_CHECK = re.compile(r"check_(include_file(s|_cxx)?|(cxx_)?symbol_exists)")
_LOCATION = re.compile(r"(?:\w+_)??([A-Z0-9]+)_(?:ROOT_DIR|ROOT|DIR|HOME|PATH|PREFIX)")


@dataclass(frozen=True)
class Requirement:
    spec: str
    backend: str = ""  # the only one that can have it
    is_tool: bool = False

    @property
    def name(self) -> str:
        """The package's name, also where the spec is a template such as `${{ mpi }}`."""
        return spec_name(self.spec.removeprefix("${{").lstrip(' "'))


def requirements_of(package: KnownPackage | None) -> list[Requirement]:
    """Return a known package, with those that it cannot be used without."""
    if package is None or package.name in _IN_EVERY_DRAFT:
        return []
    specs = ["${{ mpi }}" if name == "mpich" else name for name in (package.name, *package.beside)]
    return [Requirement(spec, package.backend, package.tool) for spec in specs]


def given(spec: str) -> Requirement:
    """Return the requirement for a spec that the maintainer or the project has written."""
    known = known_packages().get(spec.split()[0])
    return Requirement(spec, known.backend if known else "")


class Providers:
    """Finds the packages that a variant's build lacks, by the table and then in the channels."""

    def __init__(self, channels: Sequence[str], pins: Sequence[str], backend: str = "") -> None:
        self._backend = backend
        self._search = cache(lambda kind, name: find_provider(kind, name, channels, "", pins))

    def find(self, kind: str, name: str) -> list[Requirement]:
        """Return the packages for a header, a library or the like, or none if no likely one has it."""
        if kind in ("header", "library") and (known := known_provider(kind, name, self._backend)):
            return requirements_of(known)
        if kind == "cmake" and (known := known_provider("cmake", name)):
            return requirements_of(known)
        if not (provider := self._search(kind, name)):
            return []
        found = Requirement(provider.spec, provider.backend, provider.is_tool or kind == "program")
        return [found, *map(Requirement, provider.beside)]

    def to_configure(self, observation: Observation, system_headers: Sequence[str]) -> list[Requirement]:
        """Return what the build files have looked for and, if the build failed, what its log names."""
        packages = [package for command in observation.trace for package in _looked_up(command)]
        packages += [
            known_provider("header", name, self._backend)
            for command in observation.trace
            if _HEADER_CHECK.fullmatch(command.name)
            for name in command.args
            if name not in _GIVEN
        ]
        packages += [
            known_provider("module", module) for module in observation.failed_imports if observation.passed
        ]
        packages += [package for package in sought_programs(observation) if package.tool]
        found = [requirement for package in packages for requirement in requirements_of(package)]
        for name in sorted(observation.missing_host_programs):
            found += [
                replace(need, is_tool=False) for need in requirements_of(known_provider("program", name))
            ]
        if not observation.passed:
            for name in system_headers:
                found += requirements_of(known_provider("header", name, self._backend))
        return found + self.named_in_log(observation)

    def named_in_log(self, observation: Observation) -> list[Requirement]:
        """Return the packages for what a failed build's log says is missing."""
        found: list[Requirement] = []
        for cause in () if observation.passed else find_causes(observation.log):
            is_compiler = any(cause.name == patterns.compiler for patterns in PATTERNS.values())
            if cause.kind in KINDS and not is_compiler and cause.name.lower() not in _GIVEN:
                kinds = cause.kind.split("-or-")
                found += next(filter(None, (self.find(kind, cause.name) for kind in kinds)), [])
            elif cause.kind == "download":
                found += self.find("cmake", cause.name)
        return found

    def to_compile(self, observation: Observation) -> tuple[list[Requirement], list[str]]:
        """Return the packages for the recorded commands, and the files that none was found for."""
        found = [
            need
            for name in observation.libraries
            for need in requirements_of(known_provider("library", name))
        ]
        for call in observation.compiles:
            if "-fopenmp" in call.arguments and call.compiler.startswith("clang"):
                found += [
                    Requirement(patterns.openmp, backend)
                    for backend, patterns in PATTERNS.items()
                    if patterns.openmp
                ]
        unknown = []
        for index, (kind, name) in enumerate(observation.missing_files):
            is_worth_a_search = index < MOST_LOOKUPS or known_provider(kind, name)
            providers = self.find(kind, name) if is_worth_a_search else []
            found += providers
            if not providers and not known_provider(kind, name):
                unknown.append(name if kind == "header" else f"lib{name}")
        return found, unknown


def sought_programs(observation: Observation) -> list[KnownPackage]:
    """Return the known packages whose programs a dry build has looked for."""
    return list(filter(None, (known_provider("program", name) for name in sorted(observation.programs))))


def located_by_variables(observation: Observation) -> Iterator[tuple[list[Requirement], Setting]]:
    """Yield each known package whose folder the project asks the environment for, as by NCCL_ROOT."""
    for option in observation.options:
        if option.kind == "environment" and (match := _LOCATION.fullmatch(option.name)):
            known = known_provider("cmake", match[1]) or known_provider("library", match[1])
            if known and match[1].lower() not in _GIVEN and known.name != "python":
                yield requirements_of(known), Setting("environment", option.name, "$PREFIX")


def _looked_up(command: Command) -> Iterator[KnownPackage | None]:
    """Yield the packages that a CMake command looks for, links or would download."""
    names: Sequence[str] = ()
    if command.name in ("find_package", "check_library_exists"):
        names = command.args[:1]
    elif command.name in ("find_library", "pkg_check_modules", "pkg_search_module"):
        names = _searched_names(command)
    elif command.name == "find_program":
        providers = (known_provider("program", name) for name in _searched_names(command))
        yield next((known for known in providers if known and known.tool), None)
    elif command.name in ("fetchcontent_makeavailable", "fetchcontent_populate"):
        yield from (
            known_provider("repository", name) for name in command.args if "_" not in name or name.islower()
        )
    elif command.name.endswith("link_libraries"):
        targets = [word for word in command.args if word.startswith(_TOOLKIT_TARGETS)]
        yield from (known_provider("library", target.partition("::")[2]) for target in targets)
    for name in names:
        library = name.removeprefix("lib").partition(".")[0]
        known = (
            known_provider("cmake", name)
            or known_provider("pkg-config", name)
            or known_provider("library", library)
        )
        if known and name.lower() not in _GIVEN:
            yield known
            return


def _searched_names(command: Command) -> list[str]:
    """Return the names that one of CMake's searches tries, without their versions."""
    start = command.args.index("NAMES") if "NAMES" in command.args else 0
    words = takewhile(lambda word: word not in _AFTER_THE_NAMES, command.args[start + 1 :])
    return [re.split(r"[<>=]", word)[0] for word in words if not word.isupper()]
