"""Turns pip's requirements into conda's."""

from collections.abc import Iterable, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuforge.facts.known_packages import known_provider
from gpuforge.gpu.registry import vendors

_TOOLS = ("cmake", "ninja")  # those are in the build environment


def parse_requirements(lines: Iterable[object], notes: list[str]) -> list[Requirement]:
    requirements = []
    for line in lines:
        try:
            requirements.append(Requirement(str(line)))
        except InvalidRequirement:
            notes.append(f"The Python requirement '{line}' is not valid, and is left out.")
    return requirements


def build_specs(lines: Iterable[object], pythons: Sequence[str], notes: list[str]) -> list[str]:
    """Return the host specs for what pip's build requires."""
    wanted = parse_requirements(lines, notes)
    return conda_specs(
        (need for need in wanted if canonicalize_name(need.name) not in _TOOLS), pythons, notes
    )


def conda_specs(requirements: Iterable[Requirement], pythons: Sequence[str], notes: list[str]) -> list[str]:
    """Return a spec for each requirement that applies to any of these Python versions."""
    specs = []
    for wanted in requirements:
        name = canonicalize_name(wanted.name)
        users = [python for python in pythons if _applies(wanted, python)]
        if not users:
            continue
        known = known_provider("pypi", name)
        # A toolkit's wheels are versioned for one release, and conda's packages follow the variant.
        of_toolkit = any(name.startswith(vendor.toolkit.wheel_prefixes) for vendor in vendors())
        bounds = "" if known and of_toolkit else _bounds(wanted.specifier)
        spec = f"{known.name if known else name} {bounds}".strip()
        if wanted.url or wanted.extras:
            notes.append(f"conda has no URLs or extras, so the requirement '{wanted}' becomes '{spec}'.")
        if users != list(pythons):
            versions = "|".join(f"{python}.*" for python in users)
            spec = "${{ " + f'"{spec}" if match(python, "{versions}")' + " }}"
        specs.append(spec)
    return list(dict.fromkeys(specs))


def _applies(wanted: Requirement, python: str) -> bool:
    machine = {"python_version": python, "python_full_version": f"{python}.0", "extra": ""}
    return not wanted.marker or wanted.marker.evaluate(machine)


def _bounds(specifiers: SpecifierSet) -> str:
    """Return pip's version bounds in conda's spelling. A local version such as +cu121 is dropped."""
    return ",".join(sorted(str(specifier).partition("+")[0].replace("===", "==") for specifier in specifiers))
