"""What a recipe must know of a CMake project, from the commands that CMake has run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpuforge.facts.known_packages import known_provider
from gpuforge.probe.cmake_trace import Command

_LIBRARY_KINDS = {"STATIC", "SHARED", "MODULE", "OBJECT", "INTERFACE", "ALIAS", "IMPORTED"}


@dataclass(frozen=True)
class CMakeProject:
    commands: Sequence[Command] = ()

    def named(self, *names: str) -> list[Command]:
        return [command for command in self.commands if command.name in names and command.args]

    @property
    def installs_targets(self) -> bool:
        return any(command.args[0] == "TARGETS" for command in self.named("install"))

    @property
    def installs_examples(self) -> bool:
        """Whether its examples are programs that users get."""
        installs = (command for command in self.named("install") if command.args[0] == "TARGETS")
        return any(re.search(r"(?i)(^|/)(example|sample)s?/", command.file) for command in installs)

    @property
    def is_headers_only(self) -> bool:
        targets = self.named("add_library", "add_executable")
        compiled = [
            command for command in targets if not {"INTERFACE", "ALIAS", "IMPORTED"} & set(command.args)
        ]
        return bool(self.named("install")) and not compiled

    @property
    def can_be_shared(self) -> bool:
        """Whether libraries may default to shared ones. A helper that is not installed must stay static."""
        installed = {word for command in self.named("install") for word in command.args}
        undecided = [
            command.args[0] for command in self.named("add_library") if not _LIBRARY_KINDS & set(command.args)
        ]
        return not self.installs_targets or installed.issuperset(undecided)

    @property
    def populated(self) -> dict[str, str]:
        """The CMake package for each download of FetchContent_Populate() that conda-forge has."""
        names = [command.args[0] for command in self.named("fetchcontent_populate")]
        known = {name.upper(): known_provider("repository", name) for name in names}
        return {name: package.provides["cmake"][0] for name, package in known.items() if package}

    @property
    def downloads(self) -> set[str]:
        """The FetchContent downloads that no known package replaces, by their folders' names in fetched/."""
        return {
            command.args[0].lower()
            for command in self.named("fetchcontent_declare")
            if re.search("://|@", command.after("GIT_REPOSITORY") or command.after("URL"))
            and not known_provider("repository", command.args[0])
        }

    @property
    def wants_static(self) -> bool:
        return any(command.args[0].endswith("_USE_STATIC_LIBS") for command in self.named("set"))

    @property
    def uses_fortran(self) -> bool:
        return any("Fortran" in command.args for command in self.named("project", "enable_language"))

    @property
    def has_default_architectures(self) -> bool:
        """Whether it asks if it was given GPU architectures, and so may have some of its own."""
        words = (word for command in self.named("if", "elseif", "set") for word in command.args)
        return any(re.fullmatch(r"CMAKE_\w+_ARCHITECTURES", word) for word in words if "OSX" not in word)
