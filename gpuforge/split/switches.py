"""Finds the project's switch for a part that its core links."""

import re
from dataclasses import dataclass
from pathlib import Path

from gpuforge.init.cmake import read_commands
from gpuforge.init.setup_flow import Variable
from gpuforge.init.setup_py import SetupPy
from gpuforge.init.sources import find_sources
from gpuforge.init.switches import find_switches
from gpuforge.split.parts import OptionalPart

_OPPOSITES = {"1": "0", "ON": "OFF", "on": "off", "TRUE": "FALSE", "True": "False", "true": "false"}
_OPPOSITES |= {"YES": "NO", "yes": "no"}


@dataclass(frozen=True)
class Switch:
    """A project's CMake option or environment variable that turns an optional part on or off."""

    part: OptionalPart
    name: str
    is_cmake: bool  # or else it is an environment variable
    on: str  # the value that builds the part
    off: str  # either may be empty, for a variable that must not be set

    @property
    def without(self) -> str:
        """The variant key's value for a build without the part. The key has the part's name."""
        return f"no{self.part.name}"

    @property
    def choices(self) -> list[str]:
        """The values of the variant key: without the part, and with each of its implementations."""
        return [self.without, *(self.part.choices or [self.part.name])]


def find_switch(root: Path, part: OptionalPart) -> Switch | None:
    """Return the project's switch for a part, if it has one.

    A variable that setup.py reads comes first, since setup.py then decides what CMake is told.
    """
    commands = read_commands(root, find_sources(root).top_folder)
    defaults = find_switches(commands).defaults if commands else {}
    setup = SetupPy(root / "setup.py")
    candidates = [
        (name, False, yes, _no_for(setup.trace.variables[name], yes))
        for name, yes in setup.environment.items()
    ]
    candidates += [(name, True, "ON", "OFF") for name, value in defaults.items() if value in ("ON", "OFF")]
    word = f"({part.words})"
    for name, is_cmake, yes, no in candidates:
        if re.fullmatch(rf"(?i)(\w+_)?(DISABLE|NO|WITHOUT|SKIP)_{word}", name):
            return Switch(part, name, is_cmake, no, yes)
        if re.fullmatch(rf"(?i)(\w+_)?((USE|WITH|ENABLE|BUILD|HAVE)_{word}|{word}_(ENABLED?|SUPPORT))", name):
            return Switch(part, name, is_cmake, yes, no)
        if re.fullmatch(rf"(?i)([a-z0-9]+_)?{word}", name):
            return Switch(part, name, is_cmake, yes, no)
    return None


def _no_for(variable: Variable, yes: str) -> str:
    """Return the value that setup.py takes for "no". If it only asks whether there is one, that is none."""
    if named := [word for word in variable.words if word in _OPPOSITES.values()]:
        return named[0]
    is_read = variable.default or variable.words or variable.is_number
    return _OPPOSITES.get(yes, "0") if is_read else ""
