"""Reads from a recipe which optional parts, such as RDMA, a build is meant to compile."""

import re
from collections.abc import Iterator

from gpuforge.audit import AskedPart
from gpuforge.builders import Output
from gpuforge.conda.specs import spec_name
from gpuforge.facts.parts import PARTS, OptionalPart
from gpuforge.plan.builds import Build, Plan


def parts_in_host(output: Output) -> Iterator[tuple[OptionalPart, str]]:
    """Yield each part whose library the output is compiled against, with that package. Pins do not count."""
    steps = output.recipe.get("staging_caches") or [output.recipe]
    pins = [(step.get("requirements") or {}).get("ignore_run_exports") for step in steps]
    pins.append((output.recipe.get("requirements") or {}).get("run_constraints"))
    pinned = set(re.findall(r"[\w.+-]+", str(pins)))
    names = set(map(spec_name, output.host_specs))
    for part in PARTS:
        packages = sorted(names.intersection(part.built_against) - pinned)
        others = (spec for spec in output.host_specs if spec_name(spec) not in part.built_against)
        # As in `hdf5 * mpi_mpich_*`, it may be there to choose another package's build.
        if packages and not any(re.search(rf"[ =]{part.name}_", spec) for spec in others):
            yield part, packages[0]


def asked_parts(plan: Plan, build: Build) -> tuple[list[AskedPart], list[Build]]:
    """Return the parts that a build's audit looks for, and the other builds whose files count too.

    Of the outputs that share a compile, a part's own answers for that part, and the last for all of them.
    """
    sharing = plan.compiled_with(build)
    is_last = build is sharing[-1]
    names = [other.output.name for other in sharing if other.output.staging]
    asked = []
    for part, package in parts_in_host(build.output):
        own_output = next((name for name in names if name.endswith(f"-{part.name}")), "")
        if is_last or own_output == build.output.name:
            asked.append(AskedPart(part, package, own_output, sees_all_files=is_last))
    return asked, [other for other in sharing if other is not build and (is_last or other in build.needs)]
