"""Whether a variant's index of wheels is up to date."""

from gpuforge.conda.channel import Channel
from gpuforge.pipeline.wheels.sources import inputs_of
from gpuforge.plan.builds import Build, Plan
from gpuforge.util.digest import digest

_LAYOUT = 1  # raise it when the same packages should give other wheels


def builds_of(plan: Plan, variant: str) -> list[Build]:
    return [build for build in plan.builds if variant in build.variant_names]


def index_stamp(plan: Plan, variant: str, dist: Channel) -> str:
    builds = builds_of(plan, variant)
    settings = [one.to_yaml() for one in builds[0].variants if one.name == variant]
    return digest([_LAYOUT, settings, {build.output.label: inputs_of(plan, build, dist) for build in builds}])
