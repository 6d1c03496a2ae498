"""Which builds are up to date, and why the others are not."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gpuforge.conda.build_record import SCHEMA, BuildRecord
from gpuforge.conda.channel import Channel
from gpuforge.conda.package import Package
from gpuforge.conda.sbom import built_with
from gpuforge.plan.availability import why_unavailable
from gpuforge.plan.builds import Build, Plan
from gpuforge.plan.external_inputs import outside_inputs, takes_from_channels, with_recorded_sdk
from gpuforge.plan.history import state_of
from gpuforge.plan.superseded import superseded_by
from gpuforge.plan.torches import TorchSource, forget_answers, torch_source
from gpuforge.plan.workspace import make_workspace
from gpuforge.util.digest import slow_digest
from gpuforge.util.text import first_few

UNTRACKED = "cannot be tracked: "  # how the reason starts where nothing is known to have changed


@dataclass(frozen=True)
class Status:
    """Whether a build is up to date, and why not."""

    state: Literal["fresh", "stale", "unavailable", "on request"]
    reason: str = ""
    # Stale only because of a package that it builds against, which may yet come out the same.
    provisional: bool = False

    @property
    def is_skipped(self) -> bool:
        return self.state in ("unavailable", "on request")


def record_for(plan: Plan, build: Build, dist: Channel, root: Path) -> BuildRecord:
    """Return the build record for the files under `root` and the packages that are now in the channel."""
    hosts = ((host.output, dist.packages.get(host.output.path)) for host in build.against)
    against = {output.name: package.content for output, package in hosts if package}
    record = build.inputs.record(root, against, build.variant_names, plan.names_beside(build))
    if not build.private_values.values:
        return record

    def guarded(recorded: Mapping[str, str], values: Mapping[str, object]) -> dict[str, str]:
        """Give each entry that holds a private value a digest that is slow to guess."""
        texts = {key: str(values[key]) for key in recorded}
        private = [key for key, text in texts.items() if build.private_values.hide(text) != text]
        return {**recorded, **{key: slow_digest(recorded[key], build.output.project) for key in private}}

    recipe = guarded(record.recipe, {**build.output.recipe, **build.output.context})
    return replace(record, recipe=recipe, variant=guarded(record.variant, build.output.variant))


def changes(plan: Plan, build: Build, dist: Channel) -> list[str]:
    """Return how the build's present inputs differ from those of its package in the channel."""
    current = dist.packages.get(build.output.path)
    package = current or next(iter(superseded_by(plan, build, dist.packages).values()), None)
    if package is None:
        return ["not built yet"]
    if package.record_schema > SCHEMA:
        return [
            f"built by a newer gpuforge (schema {package.record_schema}, and this one reads {SCHEMA}); "
            "upgrade gpuforge to keep it"
        ]
    if package.build_record is None:
        return ["not built by gpuforge"]
    root, outside, before = plan.project.root, outside_inputs(build), package.build_record
    history = {name: state_of(root / name) for name in before.history or () if (root / name).is_dir()}
    digests = with_recorded_sdk(build, outside.digests, before.outside)
    now = replace(record_for(plan, build, dist, root), outside=digests, history=history)
    if reasons := now.changes_since(before):
        return reasons
    if not current:
        return ["not built yet"]
    if current.is_damaged():
        return ["its file in the channel is damaged"]
    folders = [channel for channel in build.channels if channel.startswith("file:")]
    rebuilt = _rebuilt(build, current, folders, local_only=True)
    return rebuilt or [UNTRACKED + why for why in outside.untracked]


def assess(
    plan: Plan,
    builds: Sequence[Build],
    dist: Channel,
    update: bool = False,
    insist: Collection[str] = (),
    forced: Collection[Build] = (),
) -> dict[Build, Status]:
    """Return the status of each build.

    With `update`, the channels are asked whether they now give other dependencies. `insist` has the names
    that the user gave: those builds run even if they are on request, and their availability is checked anew.
    """
    reasons = {build: changes(plan, build, dist) for build in builds}
    reasons |= {build: ["forced"] for build in forced if not reasons[build]}
    if update:
        forget_answers(plan.project)
        unchanged = [build for build in builds if not reasons[build]]
        with ThreadPoolExecutor(4) as pool:
            updates = pool.map(lambda build: _updates(plan, build, dist), unchanged)
            reasons.update(zip(unchanged, updates, strict=True))
    statuses: dict[Build, Status] = {}
    requested: set[Build] = set()
    for build in builds:
        if {*build.variant_names, build.output.name, build.output.label}.intersection(insist):
            requested.update([build, *build.needs])
    for build in builds:
        ask_again = update or not set(insist).isdisjoint(build.variant_names)
        statuses[build] = _status(plan, build, reasons[build], statuses, ask_again, build in requested)
    return statuses


def _status(
    plan: Plan,
    build: Build,
    reasons: list[str],
    earlier: Mapping[Build, Status],
    ask_again: bool,
    is_requested: bool,
) -> Status:
    """Return a build's status, from the reasons why it is stale and the statuses of the builds before it."""
    if build.takes_pips_torch:
        return _for_wheels(torch_source(build))
    skipped = build.unmet_needs(lambda need: earlier[need].is_skipped)
    stale_hosts = [
        host.output.name for host in build.against if earlier[host].state == "stale" or host in skipped
    ]
    if build.sdk and build.sdk.absence and (reasons or stale_hosts):
        return Status("unavailable", build.sdk.absence)
    if not reasons and not stale_hosts:
        return Status("fresh")
    if build.on_request and not is_requested:
        return Status("on request", f"gpuforge build {build.variant_names[0]} builds it")
    if skipped:
        unavailable = build.unmet_needs(lambda need: earlier[need].state == "unavailable")
        need = (unavailable or [need for need in skipped if earlier[need].state == "on request"])[0]
        return Status(earlier[need].state, f"needs {need.output.name}: {earlier[need].reason}")
    torch = torch_source(build, ask_again)
    if torch.place == "nowhere":
        return Status("unavailable", torch.reason)
    if build.optional and (reason := why_unavailable(plan.project, build, ask_again)):
        return Status("unavailable", reason)
    if torch.place == "pip":
        return _for_wheels(torch)
    if reasons:
        return Status("stale", "; ".join(reasons))
    return Status("stale", f"builds against {', '.join(stale_hosts)}, which is stale", provisional=True)


def _for_wheels(torch: TorchSource) -> Status:
    return Status("on request", f"{torch.reason}, so only --wheels builds it")


def _updates(plan: Plan, build: Build, dist: Channel) -> list[str]:
    """Return a reason if the channels now give other dependencies than the package was built with."""
    if not build.output.build_specs and not build.output.host_specs:
        return []
    if any(need.output.path not in dist.packages for host in build.against for need in host.needs):
        return ["cannot be solved until what it builds against is built"]
    with tempfile.TemporaryDirectory() as folder:
        today = plan.builder_for(build).resolve(make_workspace(build, dist, Path(folder, "job")).job)
    before = plan.builder_for(build).built_with(dist.packages[build.output.path].path)
    moved = sorted(set(today) - set(before)) or [f"no {gone}" for gone in sorted(set(before) - set(today))]
    if moved:
        return [f"the channel now gives {first_few(moved)}"]
    return _rebuilt(build, dist.packages[build.output.path], build.channels, local_only=False)


def _rebuilt(build: Build, package: Package, channels: Sequence[str], local_only: bool) -> list[str]:
    """Return a reason if a package that it was built with has been replaced under the same name."""
    if not channels or not takes_from_channels(build):
        return []
    used = [ingredient for ingredient in built_with(package.path) if ingredient.is_local or not local_only]
    if not used:
        return []
    from gpuforge.conda import solver  # slow to load

    checksums: dict[str, set[str]] = {}  # of what the channels have now, by spec
    for record in solver.Index(channels, build.output.subdir).query([ingredient.spec for ingredient in used]):
        spec = f"{record.name.normalized} =={record.version} {record.build}"
        checksums.setdefault(spec, set()).add((record.sha256 or b"").hex())
    names = [
        ingredient.name
        for ingredient in used
        if ingredient.spec in checksums and ingredient.sha256 not in checksums[ingredient.spec]
    ]
    return [f"rebuilt in its channel under the same name: {first_few(names)}"] if names else []
