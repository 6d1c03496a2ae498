"""One round of `build`: builds what the selectors choose, and then prunes the channel."""

from collections.abc import Callable, Mapping, Sequence

from gpuforge.build.caches import Caches
from gpuforge.build.pruning import prune
from gpuforge.build.results import Event, EventSender, Planned
from gpuforge.build.runner import Result, Runner
from gpuforge.conda.channel import Channel
from gpuforge.errors import GpuforgeError
from gpuforge.plan.builds import Build, Plan
from gpuforge.plan.staleness import Status, assess
from gpuforge.plan.superseded import is_own, protect_early_releases


def build_selection(
    plan: Plan,
    dist: Channel,
    selectors: Sequence[str],
    update: bool,
    jobs: int,
    keep_going: bool,
    on_event: Callable[[Event], None],
    already_forced: set[str] | None = None,
    caches: Caches | None = None,
) -> dict[Build, Result]:
    """Build what is stale among the selected builds, prune the channel, and return the results.

    With `already_forced`, fresh packages are built too, except those whose paths it holds. It gains each path
    that is built, so that a later round of --fix does not force it again.
    """
    builds = plan.select(selectors)
    protect_early_releases(plan, dist)
    forced = []
    if already_forced is not None:
        forced = [build for build in plan.matching(selectors) if build.output.path not in already_forced]
    _refuse_to_overwrite(plan, [build for build in builds if build not in forced], dist)
    statuses = assess(plan, builds, dist, update, insist=selectors, forced=forced)
    _refuse_unavailable(statuses, selectors)
    for build, status in statuses.items():
        if status.state == "stale" and not status.provisional:  # the channel refuses the others, if need be
            dist.refuse_if_published(build.output.path, status.reason)
    on_event(Planned(sum(status.state == "stale" for status in statuses.values()), plan.warnings))
    results = Runner(plan, statuses, dist, EventSender(on_event), caches).run(jobs, keep_going)
    if already_forced is not None:
        already_forced.update(
            build.output.path for build, result in results.items() if result.outcome == "built"
        )
    all_passed = all(result.outcome != "failed" for result in results.values())
    prune(plan, dist, after_full_build=all_passed and not selectors)
    return results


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


def _refuse_unavailable(statuses: Mapping[Build, Status], selectors: Sequence[str]) -> None:
    """Refuse a variant or package that was asked for by name and cannot be built. Others are skipped."""
    for name in selectors:
        of_variant = {build: status for build, status in statuses.items() if name in build.variant_names}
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
                    "Build it where the SDK is, or correct variant_sdk."
                    if "SDK" in status.reason
                    else "Add a channel that has it with -c.",
                )
