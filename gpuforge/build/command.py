"""The `build` verb: lock the channel, build what is stale, fix failures if asked, and write the page."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from gpuforge.build.caches import Caches, open_caches
from gpuforge.build.results import BuildReport, Event, Planned, Result, build_report
from gpuforge.build.runner import Runner
from gpuforge.build.shards.compiling import ShardCompiler
from gpuforge.build.shards.shares import parse_shard
from gpuforge.build.shards.store import open_store
from gpuforge.build.wheels.rounds import WithWheels
from gpuforge.conda.channel import Channel, locked
from gpuforge.conda.offline import fall_back_to_cache
from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.fix.fixer import build_and_fix
from gpuforge.page import write_page
from gpuforge.plan.builds import Build, Plan, make_plan
from gpuforge.plan.staleness import Status, assess
from gpuforge.plan.superseded import is_own, protect_early_releases, prune
from gpuforge.project import Project
from gpuforge.util.resources import default_jobs
from gpuforge.variants.feedstock import forget_global_pins


@dataclass(frozen=True)
class BuildOptions:
    """The arguments of `api.build` that say what to build and how. Those that make no sense are refused."""

    selectors: Sequence[str]
    fix: bool
    force: bool
    jobs: int | None
    keep_going: bool
    update: bool
    on_event: Callable[[Event], None]
    shard: str | None
    shards: Path | None
    wheels: bool

    def __post_init__(self) -> None:
        if self.jobs is not None and not (isinstance(self.jobs, int) and self.jobs >= 1):
            raise BadInput(f"cannot build with {self.jobs!r} jobs", "Give 1 or more, or leave it out.")
        if self.shard is None:
            return
        parse_shard(self.shard)
        if not self.shards or self.fix or self.update:
            raise BadInput(
                "--shard needs --shards DIR, and takes no --fix or --update",
                "Write: --shard 1/4 --shards DIR",
            )


def run_build(project: Project, options: BuildOptions) -> BuildReport:
    """Build the project's packages, or compile only one shard of them."""
    store = open_store(options.shards) if options.shards else None
    cores = options.jobs or default_jobs()
    with (
        fall_back_to_cache(not options.update) as cache_warnings,
        # A shard only reads the channel, so shards on other machines need not wait for it.
        nullcontext() if options.shard else locked(project.dist),
        project.using_scratch(),
        open_caches(store, project.sandbox) as caches,
    ):
        if options.shard:
            shard = parse_shard(options.shard)
            plan, dist = make_plan(project), Channel(project.dist)
            compiler = ShardCompiler(plan, dist, shard, caches, cores, options.wheels)
            report = compiler.run(options.selectors, options.force, options.on_event)
        else:
            report = _build_packages(project, options, caches, cores)
    return replace(report, warnings=(*report.warnings, *cache_warnings))


def _build_packages(project: Project, options: BuildOptions, caches: Caches, cores: int) -> BuildReport:
    if options.update:
        forget_global_pins()
    dist = Channel(project.dist)
    dist.sync()
    before = dict(dist.packages)
    built: set[str] = set()  # a later round of --fix does not force these again

    def build_round(plan: Plan, selectors: Sequence[str] = options.selectors) -> dict[Build, Result]:
        """Build what is stale among the selected builds, and prune the channel."""
        matching = plan.matching(selectors) if options.force else []
        forced = [build for build in matching if build.output.path not in built]
        statuses = _assess_selection(plan, dist, selectors, options.update, forced)
        _refuse_without_torch(statuses, options.wheels)
        stale = sum(status.state == "stale" for status in statuses.values())
        options.on_event(Planned(stale, plan.warnings))
        results = Runner(plan, statuses, dist, options.on_event, caches).run(cores, options.keep_going)
        built.update(build.output.path for build, result in results.items() if result.outcome == "built")
        all_passed = all(result.outcome != "failed" for result in results.values())
        prune(plan, dist, after_full_build=all_passed and not selectors)
        return results

    with_wheels = WithWheels(
        build_round, dist, options.selectors, caches, cores, options.force, options.keep_going
    )
    outcome = build_and_fix(make_plan(project), with_wheels if options.wheels else build_round, options.fix)
    write_page(dist, project.channels, project.settings)
    report = build_report(outcome.plan, outcome.results, dist, outcome.advice, outcome.fixes, before)
    return replace(report, wheels=tuple(with_wheels.results))


def _assess_selection(
    plan: Plan, dist: Channel, selectors: Sequence[str], update: bool, forced: Sequence[Build]
) -> dict[Build, Status]:
    """Return the status of each selected build, or refuse the run before anything is built."""
    builds = plan.select(selectors)
    protect_early_releases(plan, dist)
    _refuse_to_overwrite(plan, [build for build in builds if build not in forced], dist)
    statuses = assess(plan, builds, dist, update, insist=selectors, forced=forced)
    _refuse_unavailable(statuses, selectors)
    for build, status in statuses.items():
        if status.state == "stale" and not status.provisional:  # the channel refuses the others, if need be
            dist.refuse_if_published(build.output.path, status.reason)
    return statuses


def _refuse_to_overwrite(plan: Plan, builds: Sequence[Build], dist: Channel) -> None:
    """Refuse a build whose file name another project's package has in the channel."""
    for build in builds:
        existing = dist.packages.get(build.output.path)
        if not existing or not existing.build_record or is_own(plan, existing):
            continue
        if owner := existing.build_record.project:
            raise GpuforgeError(
                f"{dist.folder} has {build.output.path} from another project, {owner}",
                "Give one of them another name, version or build string. Or replace it, with --force.",
            )


def _refuse_without_torch(statuses: Mapping[Build, Status], with_wheels: bool) -> None:
    """Refuse a run that would build nothing against torch, as the channels have none that it asks for."""
    builds = [build for build in statuses if build.torch_specs and not build.takes_pips_torch]
    required = [build for build in builds if not build.optional and not build.on_request]
    if not required or not all(statuses[build].is_skipped for build in builds):
        return
    if not all(build.lacks_channels_torch for build in required):
        return
    from_pip = [build for build in builds if build.gives_only_a_wheel]
    if not from_pip or not with_wheels:
        build = (from_pip or required)[0]
        raise GpuforgeError(
            f"{build.output.name} cannot be built: {statuses[build].reason}",
            "Add --wheels." if from_pip else "Choose another torch or Python, or add a channel with -c.",
        )


def _refuse_unavailable(statuses: Mapping[Build, Status], selectors: Sequence[str]) -> None:
    """Refuse a variant or package that was asked for by name and cannot be built. Others are skipped."""
    for name in selectors:
        of_variant = {build: status for build, status in statuses.items() if name in build.variant_names}
        # A variant has builds for several torches and Pythons, and some of those pairs may not exist.
        if any(build.needs_torch and status.state != "unavailable" for build, status in of_variant.items()):
            of_variant = {
                build: status
                for build, status in of_variant.items()
                if status.state != "unavailable" or not build.lacks_channels_torch
            }
        asked = list(of_variant.values())
        if any(build.is_for_a_rarer_platform for build in of_variant):
            # Some optional part is nearly always lacking there, so only the variant's own builds count.
            unshared = [status for build, status in of_variant.items() if len(build.variants) == 1]
            asked = unshared if all(status.state == "unavailable" for status in unshared) else []
        of_package = [status for build, status in statuses.items() if build.output.name == name]
        if all(status.state == "unavailable" for status in of_package):
            asked += of_package
        for status in asked:
            if status.state == "unavailable":
                raise GpuforgeError(
                    f"{name} cannot be built: {status.reason}",
                    "Build it where the SDK is, or correct the variant, as gpuforge init --update does."
                    if "SDK" in status.reason
                    else "Add a channel that has it with -c.",
                )
