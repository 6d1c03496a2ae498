"""Chooses the package to split, and the builds of it that are read."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuforge.conda.channel import Channel
from gpuforge.conda.package import Package
from gpuforge.errors import BadInput, suggest
from gpuforge.facts.parts import PART_NAMED
from gpuforge.plan.builds import Build, Plan
from gpuforge.plan.staleness import UNTRACKED, changes
from gpuforge.split.names import CORE, output_name


@dataclass(frozen=True)
class Subject:
    """The package that is split."""

    name: str
    builds: Sequence[Build]  # of every variant
    packages: Sequence[Package]  # of those that are up to date
    unread: Sequence[str]  # the variants that have no such package


def choose_subject(plan: Plan, dist: Channel, name: str | None) -> Subject:
    """Return the named package, or the recipe's only compiled one, with its builds and their files."""
    name = name or _sole_compiled_package(plan)
    builds = [build for build in plan.builds if build.output.name == name]
    if not builds:
        raise BadInput(f"the recipe has no package {name}", suggest(name, plan.names))
    _check_splittable(plan, builds[0])
    reasons = {
        build: [why for why in changes(plan, build, dist) if not why.startswith(UNTRACKED)]
        for build in builds
    }
    fresh = [build for build in builds if not reasons[build]]
    if not fresh:
        why = max((changed[0] for changed in reasons.values()), key=lambda text: text != "not built yet")
        raise BadInput(
            f"split reads a built package, and {name} has none that is up to date ({why})",
            "Run gpuforge build first. One variant is enough.",
        )
    read = {variant for build in fresh for variant in build.variant_names}
    unread = {variant for build in builds if not build.optional for variant in build.variant_names} - read
    return Subject(name, builds, [dist.packages[build.output.path] for build in fresh], sorted(unread))


def _sole_compiled_package(plan: Plan) -> str:
    """Return the name of the one package that has sources, and refuse a recipe with several."""
    compiled = [build.output for build in plan.builds if build.output.sources or build.output.downloads]
    names = sorted({output.name for output in compiled if not output.staging})
    if len(names) > 1:
        raise BadInput(f"the recipe builds several packages: {', '.join(names)}", "Name the one to split.")
    return names[0] if names else (compiled or [plan.builds[0].output])[0].name


def _check_splittable(plan: Plan, build: Build) -> None:
    name, label = build.output.name, plan.project.relative(build.recipe)
    if build.recipe.name == "meta.yaml":
        raise BadInput(
            f"{label} is for conda-build, and split writes a recipe.yaml",
            "Convert it first, or remove it and run gpuforge init.",
        )
    if build.output.staging:
        raise BadInput(
            f"{label} is split already",
            "To move a file, edit the `files` of its outputs. To start again, restore the earlier recipe.",
        )
    if taken := sorted({output_name(name, part) for part in (CORE, *PART_NAMED)} & set(plan.names)):
        raise BadInput(f"{label} already has an output {taken[0]}", "Rename it, or split by hand.")
