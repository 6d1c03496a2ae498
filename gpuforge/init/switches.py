"""How a project's own CMake options turn its back ends on."""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

from gpuforge.gpu.registry import vendors
from gpuforge.init.cmake import Command
from gpuforge.init.cmake_flow import CMAKES_OWN, COMPUTING, Flow, follow, is_true, variables_in

PATTERNS = {vendor.backend: vendor.patterns for vendor in vendors()}
BACKENDS = ("cpu", *PATTERNS)
LANGUAGES = {backend: patterns.language for backend, patterns in PATTERNS.items()}
# What options and their values call each back end.
WORDS = {backend: patterns.option_words for backend, patterns in PATTERNS.items()}
WORDS["cpu"] = re.compile(r"(?i)cpu|none|host|off")
# The names of variables, in a Makefile or the environment, that turn each back end on.
SWITCH_NAMES = {
    backend: re.compile(rf"(?!.*(SKIP|DISABLE|NO_))(\w+_)?({patterns.switch_word})(_EXT\w*)?")
    for backend, patterns in PATTERNS.items()
}
_TOOLKIT_PACKAGES = {backend: patterns.cmake_packages for backend, patterns in PATTERNS.items()}
_DEVELOPMENT = re.compile(r"(?!.*(SKIP|DISABLE|NO_))(.*_)?(TESTS?|TESTING|BENCHMARKS?|DOCS?)")
_PLATFORMS = ("UNIX", "LINUX", "APPLE", "WIN32", "MSVC", "MINGW", "ANDROID", "CYGWIN")
_MOST_OPTIONS = 16  # the search tries pairs of them


@dataclass(frozen=True)
class Switches:
    defaults: Mapping[str, str]
    development: Sequence[str]  # the options for tests and docs, which a package is built without
    enabling: Mapping[str, Command]  # back end: the command that enables its language, or finds its toolkit
    settings: Mapping[str, Mapping[str, str]]  # of each back end that can be built with no other
    flows: Mapping[str, Flow] = field(default_factory=dict)  # what runs for each back end

    def flags(self, backend: str) -> list[str]:
        return [f"-D{key}={value}" for key, value in self.settings.get(backend, {}).items()]

    def blocker(self, command: Command, backend: str) -> str:
        """Return a variable that keeps the command from running for this back end, or nothing."""
        return self.flows[backend].blocked.get(command, "") if backend in self.flows else ""


def find_switches(
    commands: Sequence[Command],
    defines: Mapping[str, str] | None = None,
    passed: Mapping[str, str] | None = None,
    unset: Sequence[str] = (),
) -> Switches:
    """Search for the option values that give each back end.

    `defines` are the maintainer's, and stand. So do those that setup.py has `passed`, except for tests.
    `unset` are environment variables that the build is known not to have.
    """
    not_for_tests = {
        name: value for name, value in (passed or {}).items() if not _is_for_development(name, value)
    }
    defines = {**not_for_tests, **(defines or {})}
    defaults = _defaults(commands)
    development = sorted({"BUILD_TESTING", *filter(_DEVELOPMENT.fullmatch, defaults)} - defines.keys())
    search = _Search(commands, defaults, {**dict.fromkeys(development, "OFF"), **defines}, unset)
    enabling = {}
    for backend in LANGUAGES:
        if found := [command for command in commands if _enables(command, backend)]:
            enabling[backend] = min(found, key=lambda command: (not command.languages, command.conditional))

    changes = {backend: search.best_changes(backend) for backend in ("cpu", *enabling)}
    possible = {
        backend: its_changes
        for backend, its_changes in changes.items()
        if search.score(backend, its_changes).builds
    }
    # Every back end states each option that any of them changes, so that build.sh reads as a table.
    changed = [
        name for name in search.choices if any(name in its_changes for its_changes in possible.values())
    ]
    settings = {}
    for backend, its_changes in possible.items():
        stated = {name: its_changes.get(name, search.default(name)) for name in changed}
        is_as_good = search.score(backend, stated) >= search.score(backend, its_changes)
        settings[backend] = stated if is_as_good else its_changes
    flows = {backend: search.flow(backend, changes.get(backend, {})) for backend in BACKENDS}
    return Switches(defaults, development, enabling, settings, flows)


def _is_for_development(name: str, value: str) -> bool:
    return bool(_DEVELOPMENT.fullmatch(name)) and is_true(value)


def _enables(command: Command, backend: str) -> bool:
    finds_toolkit = (
        command.name == "find_package" and command.args[:1] and command.args[0] in _TOOLKIT_PACKAGES[backend]
    )
    return LANGUAGES[backend] in command.languages or bool(finds_toolkit) or _passes_flag(command, backend)


def _passes_flag(command: Command, backend: str) -> bool:
    flag = PATTERNS[backend].enabling_flag
    is_probe = command.name.startswith(("check_", "message", "option", "if", "elseif"))
    return bool(flag) and not is_probe and any(flag in word.split() for word in command.args)


def _needs(command: Command, backend: str) -> bool:
    """Whether configuring fails where the toolkit is missing."""
    return _enables(command, backend) and (
        "REQUIRED" in command.args
        or _passes_flag(command, backend)
        or (bool(command.languages) and "OPTIONAL" not in command.args)
    )


def _links_toolkit(command: Command, backend: str) -> bool:
    prefix = PATTERNS[backend].target_prefix
    links = command.name == "target_link_libraries" and any(word.startswith(prefix) for word in command.args)
    return links or command.name.startswith(f"{LANGUAGES[backend].lower()}_add_")


def _has_kernels(command: Command, backend: str) -> bool:
    return any(word.endswith(PATTERNS[backend].source_ending) for word in command.args)


class _Score(NamedTuple):
    """How well some option values serve a back end. Higher is better, and earlier fields count for more."""

    builds: bool
    enables_toolkit: bool
    no_other_toolkit: int  # minus the number of commands that need another back end's toolkit
    has_kernels: bool = False
    enables_language: int = 0


class _Search:
    def __init__(
        self,
        commands: Sequence[Command],
        defaults: Mapping[str, str],
        fixed: Mapping[str, str],
        unset: Sequence[str],
    ) -> None:
        self._unset = unset
        self._commands, self._defaults, self._fixed = commands, defaults, fixed
        names = [name for name in _deciding_options(commands, defaults) if name not in fixed]
        self.choices = {name: _choices(name, commands) for name in names[:_MOST_OPTIONS]}

    def default(self, name: str) -> str:
        return self._defaults.get(name, "OFF")

    def flow(self, backend: str, changes: Mapping[str, str]) -> Flow:
        """build.sh hides every toolkit but the back end's own."""
        toolkits: dict[str, str] = {}
        for other, language in LANGUAGES.items():
            names = [f"CMAKE_{language}_COMPILER", *(f"{name}_FOUND" for name in _TOOLKIT_PACKAGES[other])]
            toolkits |= dict.fromkeys(names, "ON" if other == backend else "OFF")
        absent = [re.escape(f"ENV{{{name}}}") for name in self._unset]
        for patterns in (PATTERNS[other] for other in PATTERNS if other != backend):
            absent += [
                patterns.usual_folder,
                *(re.escape(f"$ENV{{{name}}}") for name in patterns.folder_variables),
            ]
        return follow(self._commands, {**toolkits, **changes, **self._fixed}, absent)

    def score(self, backend: str, changes: Mapping[str, str]) -> _Score:
        flow = self.flow(backend, changes)
        running = flow.running
        others = [other for other in LANGUAGES if other != backend]
        foreign = sum(_needs(command, other) for command in running for other in others)
        foreign += sum(_links_toolkit(command, other) for command in flow.certain for other in others)
        if backend == "cpu":
            is_refused = any(
                command.name == "message" and "FATAL_ERROR" in command.args for command in flow.certain
            )
            builds = not foreign and not is_refused and not _insists_on_a_toolkit(running)
            return _Score(builds, enables_toolkit=False, no_other_toolkit=-foreign)
        enabled = any(_enables(command, backend) for command in running)
        languages = sum(LANGUAGES[backend] in command.languages for command in running)
        return _Score(
            builds=enabled and not foreign,
            enables_toolkit=enabled,
            no_other_toolkit=-foreign,
            has_kernels=any(_has_kernels(command, backend) for command in running),
            enables_language=min(languages, 2),
        )

    def best_changes(self, backend: str) -> dict[str, str]:
        """Change one or two options at a time, for as long as that helps."""
        best: dict[str, str] = {}
        while True:
            candidates = [best, *self._steps(backend, best)]
            better = max(candidates, key=lambda changes: (self.score(backend, changes), -len(changes)))
            if better is best:
                return best
            best = better

    def _steps(self, backend: str, current: Mapping[str, str]) -> Iterator[dict[str, str]]:
        """Of equally good steps the first wins, so those that name the back end come first."""
        singles = [
            (name, value)
            for name, values in self.choices.items()
            for value in values
            if name not in current and value != self.default(name)
        ]
        singles.sort(key=lambda pair: not WORDS[backend].search(" ".join(pair)))
        for pair in singles:
            yield {**current, pair[0]: pair[1]}
        for first, second in combinations(singles, 2):
            if first[0] != second[0]:
                yield {**current, **dict([first, second])}


def _insists_on_a_toolkit(running: Sequence[Command]) -> bool:
    """Whether the project stops with an error of its own when it finds no toolkit."""
    found = {f"{name}_FOUND" for names in _TOOLKIT_PACKAGES.values() for name in names}
    found |= {f"CMAKE_{language}_COMPILER" for language in LANGUAGES.values()}
    return any(
        command.name == "message"
        and "FATAL_ERROR" in command.args
        and not found.isdisjoint(command.guard_variables)
        for command in running
    )


def _defaults(commands: Sequence[Command]) -> dict[str, str]:
    """Return the default of each declared option."""
    defaults: dict[str, str] = {}
    for command in commands:
        name, *rest = command.args or ("",)
        if not re.fullmatch(r"\w+", name):
            continue
        if command.name in ("option", "cmake_dependent_option") or command.after("CACHE") == "BOOL":
            default = "".join(rest[:1] if command.name == "set" else rest[1:2])
            # A default that is a variable, such as PROJECT_IS_TOP_LEVEL, may well be true.
            defaults[name] = "ON" if is_true(default) else "OFF"
        elif command.name == "set" and command.after("CACHE") == "STRING" and re.fullmatch(r"\w*", rest[0]):
            defaults[name] = rest[0]
    return defaults


def _guards(commands: Sequence[Command]) -> dict[Command, list[str]]:
    """Return the variables that the `if`s around each command test."""
    guards: dict[Command, list[str]] = {}
    open_ifs: list[list[str]] = []
    for command in commands:
        if command.name == "if":
            open_ifs.append([])
        if command.name in ("if", "elseif") and open_ifs:
            open_ifs[-1] += variables_in(command)
        elif command.name == "endif" and open_ifs:
            open_ifs.pop()
        guards[command] = [name for names in open_ifs for name in names]
    return guards


def _assigns(command: Command, name: str) -> bool:
    if command.name == "set" and command.raw[:1] == (name,):
        return True
    return bool(COMPUTING.fullmatch(command.name)) and name in command.raw


def _deciding_options(commands: Sequence[Command], defaults: Mapping[str, str]) -> list[str]:
    """Return the options on which it depends, through any number of variables, whether a toolkit is used."""
    guards = _guards(commands)
    waiting: deque[str] = deque()
    for command in commands:
        if any(_enables(command, backend) for backend in LANGUAGES):
            waiting += guards[command]
    # A guard around GPU sources or an early return counts only if its name speaks of a GPU.
    for command in commands:
        if command.name == "return" or any(_has_kernels(command, key) for key in LANGUAGES):
            waiting += [name for name in guards[command] if any(WORDS[key].search(name) for key in PATTERNS)]

    # Follow each variable back to those that its value depends on.
    deciding: list[str] = []
    computed = set()
    while waiting:
        name = waiting.popleft()
        if name in deciding:
            continue
        deciding.append(name)
        for command in commands:
            if _assigns(command, name):
                only_gives_default = any(name in test for branch in command.branches for test in branch)
                if not only_gives_default:
                    computed.add(name)
                waiting += guards[command] + variables_in(command)
    # A variable that the project tests and never sets is an option too, though it is not declared.
    return [
        name
        for name in deciding
        if name in defaults or not (name in computed or name in _PLATFORMS or CMAKES_OWN.fullmatch(name))
    ]


def _choices(name: str, commands: Sequence[Command]) -> list[str]:
    """Return the words that an option is declared to take or is compared with, or else OFF and ON."""
    words: list[str] = []
    for command in commands:
        if command.name == "set_property" and command.after("CACHE") == name and "STRINGS" in command.args:
            words += ";".join(command.args[command.args.index("STRINGS") + 1 :]).split(";")
        elif command.name in ("if", "elseif"):
            condition = " ".join(word.strip('"${}') for word in command.raw)
            words += re.findall(rf"\b{name} (?:STREQUAL|MATCHES) (\w+)", condition)
    return [word for word in dict.fromkeys(words) if re.fullmatch(r"\w+", word)] or ["OFF", "ON"]
