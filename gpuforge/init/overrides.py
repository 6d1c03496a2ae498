"""The requirements that `init --override` gives other bounds, or leaves out."""

import re
from collections.abc import Iterable, Mapping

from packaging.utils import canonicalize_name

from gpuforge.conda.specs import normalised, spec_name
from gpuforge.errors import BadInput
from gpuforge.facts.known_packages import known_provider

Overrides = Mapping[str, str]  # the new bounds, or LEFT_OUT, by the package's name
LEFT_OUT = "none"
_FIX = f"Write it like --override 'frob >=1.2', or --override frob={LEFT_OUT} to leave it out."
# A requirement for only some Pythons is a template that has its spec in quotes.
_CONDITIONAL = re.compile(r'(\$\{\{ ")([^"]+)(" if .*)')


def parse_overrides(texts: Iterable[str]) -> dict[str, str]:
    """Return the values of --override by package."""
    overrides = {}
    for text in texts:
        match = re.fullmatch(r"(\w[\w.-]*)\s*([\w\s.,|*+<>=!~]*)", text.strip(), re.ASCII)
        if not match:
            raise BadInput(f"--override: '{text}' is not a package with its versions", _FIX)
        name, bounds = canonicalize_name(match[1]), match[2]
        if name == "python":
            raise BadInput("--override does not choose the Python", "Use --python.")
        if bounds.lstrip("= ").lower() == LEFT_OUT:
            overrides[str(name)] = LEFT_OUT
        elif bounds and not re.match(r"[\s<>=!~]*[\d*]", bounds):
            raise BadInput(f"--override: '{bounds}' is no version of {name}", _FIX)
        else:
            spec = normalised(f"{name} {bounds}".strip(), "--override", _FIX)
            overrides[str(name)] = spec.removeprefix(name).strip()
    return overrides


def overridden(specs: Iterable[str], overrides: Overrides) -> list[str]:
    """Return the specs with their new bounds, and without those that are left out."""
    results = []
    for spec in specs:
        start, plain, end = _parts(spec)
        bounds = next((overrides[name] for name in reversed(list(overrides)) if _is_for(name, spec)), None)
        if bounds == LEFT_OUT:
            continue
        # One that asks only for a kind of build, or that the variant chooses, has no bounds to move.
        if bounds is None or " * " in plain or plain.startswith("$"):
            results.append(spec)
        else:
            results.append(start + f"{spec_name(plain)} {bounds}".strip() + end)
    return list(dict.fromkeys(results))


def unused_overrides(specs: Iterable[str], overrides: Overrides) -> list[str]:
    """Return the overridden names that none of the specs has."""
    specs = list(specs)
    return [name for name in overrides if not any(_is_for(name, spec) for spec in specs)]


def _parts(spec: str) -> tuple[str, str, str]:
    """Return the plain spec, between the start and the end of its condition if it has one."""
    match = _CONDITIONAL.fullmatch(spec)
    return (match[1], match[2], match[3]) if match else ("", spec, "")


def _is_for(name: str, spec: str) -> bool:
    """Return whether the spec is for the package that conda or pip calls by that name."""
    package = canonicalize_name(spec_name(_parts(spec)[1].removeprefix("${{")))
    known = known_provider("pypi", name)
    return package == name or bool(known and package == canonicalize_name(known.name))
