"""Tries a switch in dry builds, to see which value turns its part off, and what else is then unused."""

import shlex
from collections.abc import Callable
from dataclasses import replace

from gpuforge.facts.known_packages import known_provider
from gpuforge.facts.parts import OptionalPart
from gpuforge.probe.observation import Observation
from gpuforge.split.switch_variants import script_with
from gpuforge.split.switches import Switch

_RUN_EXPORTS = {"zlib": "libzlib"}  # those that do not have their package's name


class TrialFailed(Exception):
    """A dry build with the switch off has failed, and so has shown nothing."""


def tried(
    switch: Switch, as_built: Observation, observe_off: Callable[[Switch], Observation | None]
) -> Switch | None:
    """Return the switch as dry builds show it, or None if neither of its values takes the part away.

    Its name may mislead: CLIENT_ONLY turns a server off when it is on.
    """
    before = _count_links(switch.part, as_built)
    for candidate in (switch, replace(switch, on=switch.off, off=switch.on)):
        seen = observe_off(candidate)
        if not (seen and seen.passed):
            raise TrialFailed
        # Fewer, not none: a project may still link it into a plugin, for as long as host has it.
        if not before or _count_links(switch.part, seen) < before:
            return replace(candidate, unused_when_off=_unused_companions(switch.part, seen))
    return None


def turned_off(switch: Switch, script: str) -> str:
    """Return a build script that gives the project the switch's value for off."""
    return f"export {switch.name}={shlex.quote(switch.off)}\n{script_with(script, switch) or script}"


def _count_links(part: OptionalPart, observation: Observation) -> int:
    return sum(
        any(part.package_of_library(f"lib{name}.so") for name in call.libraries) for call in observation.calls
    )


def _unused_companions(part: OptionalPart, observation: Observation) -> tuple[str, ...]:
    """Return the packages that come with a part, and that a dry build neither includes nor links."""
    providers = [known_provider("header", name) for name in observation.headers.found]
    providers += [known_provider("library", name) for name in observation.libraries]
    used = {
        _RUN_EXPORTS.get(name, name) for known in providers if known for name in (known.name, *known.beside)
    }
    return tuple(name for name in part.companions if name not in used)
