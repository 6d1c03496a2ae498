"""Adds the wheels to each round of `build`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from gpuforge.build.caches import Caches
from gpuforge.build.results import WheelResult
from gpuforge.build.runner import Result
from gpuforge.build.wheels.building import IndexBuilder, update_index
from gpuforge.build.wheels.sources import WheelFailure
from gpuforge.build.wheels.staleness import builds_of, own_indexes
from gpuforge.conda.channel import Channel
from gpuforge.plan.builds import Build, Plan


@dataclass
class WithWheels:
    build_packages: Callable[..., Mapping[Build, Result]]  # takes a plan, and perhaps other `selectors`
    dist: Channel
    selectors: Sequence[str]
    caches: Caches
    cores: int
    force: bool
    keep_going: bool
    results: list[WheelResult] = field(default_factory=list)  # of the last round

    def __call__(self, plan: Plan) -> Mapping[Build, Result]:
        """A build that gives only a wheel is among the failures if that fails, so that it can be mended."""
        known = list(dict.fromkeys(name for build in plan.builds for name in build.variant_names))
        variants = plan.variants_matching(self.selectors)
        whole = [build.output.label for name in variants for build in builds_of(plan, name)]
        selectors = [*self.selectors, *whole] if self.selectors else []
        results = dict(self.build_packages(plan, selectors=selectors))
        self.results = []
        for variant in variants:
            own = [build for build in builds_of(plan, variant) if not _is_for_wheels(build)]
            lacking = [build for build in own if results[build].outcome not in ("built", "fresh")]
            # On Arm the channels lack some part's requirements, and the rest is still worth having.
            may_lack = all(
                one.is_for_a_rarer_platform and results[one].outcome == "unavailable" for one in lacking
            )
            if not may_lack or any(one.declared_archs for one in lacking):
                continue
            try:
                builder = IndexBuilder(plan, self.dist, variant, self.caches, self.cores, lacking)
                self.results += builder.run(self.force)
            except WheelFailure as failure:
                name = failure.build.output.name
                self.results.append(WheelResult(variant, name, "failed", failure.cause, log=failure.log))
                if failure.build.gives_only_a_wheel and failure.log:
                    results[failure.build] = Result("failed", failure.cause, log=failure.log)
                if not self.keep_going:
                    break
        for variant in dict(own_indexes(plan, self.dist)):
            if not self.selectors and variant not in known:
                update_index(plan, self.dist, variant, None)
        return results


def _is_for_wheels(build: Build) -> bool:
    return any(one.gives_only_a_wheel for one in (build, *build.needs))
