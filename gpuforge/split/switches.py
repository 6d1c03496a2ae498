"""Finds the project's switch for a part that its core links."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpuforge.errors import BadInput, suggest
from gpuforge.facts.parts import PART_NAMED, OptionalPart
from gpuforge.probe.options import Option

_NEGATION = "(DISABLE|NO|WITHOUT|SKIP)"


@dataclass(frozen=True)
class Switch:
    """A project's CMake option or environment variable that turns an optional part on or off."""

    part: OptionalPart
    name: str
    is_cmake: bool  # or else it is an environment variable
    on: str  # the value that builds the part
    off: str  # either may be empty, for a variable that must not be set
    unused_when_off: tuple[str, ...] = ()  # packages that come with the part, and that only it uses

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
    for option in filter(_is_switch, options):
        name, is_cmake = option.name, option.kind == "cmake"
        if re.fullmatch(rf"(?i)(\w+_)?{_NEGATION}_{word}", name):
            return Switch(part, name, is_cmake, option.no, option.yes)
        if re.fullmatch(
            rf"(?i)(\w+_)?((USE|WITH|ENABLE|BUILD|HAVE)_{word}|{word}_(ENABLED?|SUPPORT))|([a-z0-9]+_)?{word}",
            name,
        ):
            return Switch(part, name, is_cmake, option.yes, option.no)
    return None


def named_switch(options: Sequence[Option], part: OptionalPart, name: str) -> Switch:
    """Return the switch that the user has named for a part, or raise BadInput if the build has none such."""
    switches = list(filter(_is_switch, options))
    if not (option := next((option for option in switches if option.name == name), None)):
        names = dict.fromkeys(option.name for option in switches)
        fix = suggest(name, names) if names else "It has no option or variable that is either on or off."
        raise BadInput(f"--switch: the project's build has no switch {name}", fix)
    values = (
        (option.no, option.yes) if re.match(rf"(?i)(\w+_)?{_NEGATION}_", name) else (option.yes, option.no)
    )
    return Switch(part, name, option.kind == "cmake", *values)


def parse_switches(words: Sequence[str]) -> dict[str, str]:
    """Return the switch's name for each part, from words like rpc=BUILD_SERVER."""
    names = {}
    for word in words:
        part, _, name = (text.strip() for text in word.partition("="))
        if not name:
            raise BadInput(f"--switch: '{word}' is not PART=OPTION", "Write it like rpc=BUILD_SERVER.")
        if part.lower() not in PART_NAMED:
            raise BadInput(f"--switch: '{part}' is not a part", suggest(part, PART_NAMED))
        names[part.lower()] = name
    return names


def _is_switch(option: Option) -> bool:
    return option.kind in ("cmake", "environment") and option.is_boolean and option.is_declared
