"""Names all the requirements that the channels lack. A solver stops at the first."""

from collections.abc import Collection

from gpuforge.builders.shims import replaceable
from gpuforge.conda.specs import spec_name
from gpuforge.errors import GpuforgeError
from gpuforge.plan.builds import Build
from gpuforge.recipes.known_packages import known_packages


def lacking_specs(build: Build, own_names: Collection[str]) -> list[str]:
    """Return the build's requirements that no package in its channels meets, whatever else is installed."""
    from gpuforge.conda import solver  # slow to load

    output = build.output
    specs = list(dict.fromkeys([*output.build_specs, *output.host_specs, *output.run_specs]))
    supplied = replaceable(specs)
    lacking = []
    try:
        for spec in specs:
            if spec in supplied or spec_name(spec) in own_names or spec.startswith("__"):
                continue
            index = solver.Index(build.channels, "" if spec in output.build_specs else output.subdir)
            if not index.query([spec]):
                lacking.append(spec)
    except GpuforgeError:
        return []
    return lacking


def described(spec: str) -> str:
    """Return the requirement, with the library that it is for where its name does not say."""
    known = known_packages().get(spec_name(spec))
    libraries = known.provides.get("library", ()) if known else ()
    if not libraries or "*" in libraries[0] or spec_name(spec).removeprefix("lib") in libraries:
        return spec
    return f"{spec} (for {' and '.join(f'lib{name}' for name in libraries)})"
