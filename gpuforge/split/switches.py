"""Finds the project's switch for a part that its core links."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpuforge.facts.parts import OptionalPart
from gpuforge.probe.options import Option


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


def find_switch(options: Sequence[Option], part: OptionalPart) -> Switch | None:
    """Return the switch for a part among the options that a dry build has shown, if there is one.

    A variable that setup.py reads comes first, since setup.py then decides what CMake is told.
    """
    word = f"({part.words})"
    for option in options:
        name, is_cmake = option.name, option.kind == "cmake"
        if not (is_cmake or option.kind == "environment") or not option.is_boolean or not option.is_declared:
            continue
        if re.fullmatch(rf"(?i)(\w+_)?(DISABLE|NO|WITHOUT|SKIP)_{word}", name):
            return Switch(part, name, is_cmake, option.no, option.yes)
        if re.fullmatch(
            rf"(?i)(\w+_)?((USE|WITH|ENABLE|BUILD|HAVE)_{word}|{word}_(ENABLED?|SUPPORT))|([a-z0-9]+_)?{word}",
            name,
        ):
            return Switch(part, name, is_cmake, option.yes, option.no)
    return None
