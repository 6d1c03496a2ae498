"""How a project's own CMake options turn its back ends on."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product

from gpuforge.adopt.cmake import Command, Test

BACKENDS = ("cpu", "cuda", "rocm")
LANGUAGES = {"cuda": "CUDA", "rocm": "HIP"}
_DEVELOPMENT = re.compile(r"(?!.*(SKIP|DISABLE|NO_))(.*_)?(TESTS?|TESTING|BENCHMARKS?|DOCS?)")
_CMAKES_OWN = re.compile(r"(CMAKE|PROJECT)_.*|.*_FOUND|UNIX|LINUX|APPLE|WIN32|MSVC|MINGW|SKBUILD")
_ON = ("ON", "TRUE", "YES", "1")


@dataclass(frozen=True)
class Switches:
    defaults: Mapping[str, str]
    development: Sequence[str]  # the options for tests and docs, which a package is built without
    enabling: Mapping[str, Command]  # back end: the command that enables its language
    settings: Mapping[str, Mapping[str, str]]  # of each back end that can be built with no other

    def flags(self, backend: str) -> list[str]:
        return [f"-D{key}={value}" for key, value in self.settings.get(backend, {}).items()]

    def blocker(self, command: Command, backend: str) -> str:
        """A variable that keeps the command from running for this back end, or nothing."""
        values = {**self.defaults, **dict.fromkeys(self.development, "OFF"), **self.settings.get(backend, {})}
        values |= {
            f"CMAKE_{name}_COMPILER": "ON" if key == backend else "OFF" for key, name in LANGUAGES.items()
        }
        values |= dict.fromkeys(("APPLE", "WIN32", "MSVC"), "OFF")
        return next((test.variable for test in command.tests if _fails(test, values)), "")


def _fails(test: Test, values: Mapping[str, str]) -> bool:
    value = values.get(test.variable)
    return value is not None and (value == (test.equals or "ON")) != test.holds


def find_switches(commands: Sequence[Command]) -> Switches:
    defaults, choices, computed = _variables(commands)
    enabling = {
        backend: min(found, key=lambda one: one.conditional)
        for backend, language in LANGUAGES.items()
        if (found := [one for one in commands if language in one.languages])
    }
    # A variable that the project tests and never sets is an option too, though it is not declared.
    tests = {
        backend: [
            test
            for test in command.tests
            if test.variable in defaults
            or not (test.variable in computed or _CMAKES_OWN.fullmatch(test.variable))
        ]
        for backend, command in enabling.items()
    }
    values: dict[str, list[str]] = {}
    for test in (test for own in tests.values() for test in own):
        own = values.setdefault(
            test.variable, choices.get(test.variable, [] if test.equals else ["OFF", "ON"])
        )
        own += [test.equals] if test.equals and test.equals not in own else []

    def gives_only(backend: str, setting: Mapping[str, str]) -> bool:
        """A language that the project probes for is off where build.sh hides its compiler."""
        return all(
            any(_fails(test, setting) for test in own) == (other != backend)
            for other, own in tests.items()
            if own or not enabling[other].conditional
        )

    candidates = [dict(zip(values, one, strict=True)) for one in islice(product(*values.values()), 4096)]
    settings = {
        backend: fitting[0]
        for backend in ("cpu", *enabling)
        if (fitting := [one for one in candidates if gives_only(backend, one)])
    }
    development = sorted({"BUILD_TESTING", *filter(_DEVELOPMENT.fullmatch, defaults)})
    return Switches(defaults, development, enabling, settings)


def _variables(commands: Sequence[Command]) -> tuple[dict[str, str], dict[str, list[str]], set[str]]:
    """The default of each option, the words that each choice may be, and what the project sets itself."""
    defaults: dict[str, str] = {}
    choices: dict[str, list[str]] = {}
    computed = set()
    for command in commands:
        name, *rest = command.args or ("",)
        if command.name == "set_property" and "STRINGS" in rest:
            words = rest[rest.index("STRINGS") + 1 :]
            choices[command.after("CACHE")] = [
                word for word in ";".join(words).split(";") if re.fullmatch(r"\w+", word)
            ]
        elif not re.fullmatch(r"\w+", name):
            continue
        elif command.name in ("option", "cmake_dependent_option") or command.after("CACHE") == "BOOL":
            default = "".join(rest[:1] if command.name == "set" else rest[1:2])
            # A default that is a variable, such as PROJECT_IS_TOP_LEVEL, may well be true.
            defaults[name] = "ON" if default.upper() in _ON or "$" in default else "OFF"
        elif command.name == "set" and command.after("CACHE") == "STRING" and re.fullmatch(r"\w+", rest[0]):
            defaults[name], choices[name] = rest[0], [rest[0]]
        elif command.name in ("set", "find_program", "find_path", "find_library"):
            computed.add(name)
    return defaults, choices, computed
