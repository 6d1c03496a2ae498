"""What a build gives a program or the command line: events while it runs, and a report at its end."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuforge.audit.results import AuditedPackage, audited
from gpuforge.build.caches import Compiles
from gpuforge.build.install_commands import install_line, refresh_lines
from gpuforge.build.logs import last_line
from gpuforge.build.lost_files import lost_files
from gpuforge.build.runner import Result
from gpuforge.build.units import Unit
from gpuforge.conda.channel import Channel
from gpuforge.conda.package import Package
from gpuforge.matrix import BuildId, identify
from gpuforge.plan.builds import Build, Plan


@dataclass(frozen=True)
class Fix:
    """What to do about one cause of a failure."""

    cause: str
    action: str
    file: str | None  # the file that `fix` edits for it, or None if only a person can do it


@dataclass(frozen=True)
class BuildResult:
    """How one build ended."""

    id: BuildId
    outcome: str  # built, fresh, failed, skipped or unavailable; in a shard, sharded
    reason: str  # why it was built, or why not
    seconds: float | None
    log: Path | None
    audit: AuditedPackage | None
    size: int | None = None  # of its package, in bytes
    advice: tuple[Fix, ...] = ()
    lost_files: tuple[str, ...] = ()  # those that the package had in its last build
    compiles: Compiles | None = None  # where it had shards or remote storage
    units: tuple[Unit, ...] = ()  # those that it compiled, the slowest first, less the very small
    jobs: int | None = None  # where memory allowed fewer than there were cores


@dataclass(frozen=True)
class WheelResult:
    """What became of one package in one variant's index of wheels."""

    variant: str
    package: str  # as conda knows it
    outcome: str  # built, fresh, failed or left out
    reason: str = ""
    path: Path | None = None
    size: int | None = None
    log: Path | None = None
    dropped_links: Mapping[str, str] = field(default_factory=dict, hash=False)  # why, by each one's path


@dataclass(frozen=True)
class Refresh:
    """A command that brings rebuilt packages into an environment of these variants."""

    variants: tuple[str, ...]
    command: str


@dataclass(frozen=True)
class BuildReport:
    """The result of `build`."""

    channel: Path
    builds: tuple[BuildResult, ...]
    fixes: tuple[Fix, ...]  # the edits that were made and kept
    logs: Path  # the folder of the logs
    install: str  # the command that installs from the channel, less the packages' names
    refresh: tuple[Refresh, ...]
    warnings: tuple[str, ...] = ()
    wheels: tuple[WheelResult, ...] = ()
    removed: tuple[str, ...] = ()  # the packages, wheels and indexes that were deleted, within the channel

    @property
    def install_note(self) -> str:
        """A remark on what could keep the `install` command from working, or nothing."""
        if " " in str(self.channel):
            return "conda reads this channel, but mamba refuses a path with a space; for it, use --output."
        return ""

    @property
    def ok(self) -> bool:
        """Whether no build and no wheel has failed."""
        return "failed" not in [build.outcome for build in self.builds] + [
            wheel.outcome for wheel in self.wheels
        ]


@dataclass(frozen=True)
class Planned:
    """A round of builds begins. With `fix`, there is a round for each try."""

    stale: int
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Started:
    """A builder has been started."""

    id: BuildId
    reason: str
    log: Path

    def latest_line(self) -> str:
        """Return what the builder has last said."""
        return last_line(self.log)


@dataclass(frozen=True)
class Finished:
    """A build has ended. Its size, advice and lost files are known only in the report."""

    result: BuildResult


Event = Planned | Started | Finished


class EventSender:
    """Passes on what the runner does, as events."""

    def __init__(self, on_event: Callable[[Event], None]) -> None:
        self._on_event = on_event

    def started(self, build: Build, reason: str, log: Path) -> None:
        self._on_event(Started(identify(build), reason, log))

    def finished(self, build: Build, result: Result) -> None:
        self._on_event(Finished(_public_result(build, result)))


def build_report(
    plan: Plan,
    results: Mapping[Build, Result],
    dist: Channel,
    advice: Mapping[Build, Sequence[Fix]],
    fixes: Sequence[Fix],
    before: Sequence[Package],
) -> BuildReport:
    """Return the report of a run. `before` has the packages that the channel had before it."""
    after = list(dist.packages.values())
    builds = []
    for build, result in results.items():
        has_package = result.outcome in ("built", "fresh")
        size = dist.packages[build.output.path].path.stat().st_size if has_package else None
        lost = lost_files(plan, build, before, after) if result.outcome == "built" else ()
        own_advice = tuple(advice.get(build, ()))
        builds.append(
            replace(_public_result(build, result), size=size, advice=own_advice, lost_files=tuple(lost))
        )
    refresh = refresh_lines(plan, [build for build, result in results.items() if result.replaced])
    return BuildReport(
        channel=dist.folder,
        builds=tuple(builds),
        fixes=tuple(fixes),
        logs=plan.project.scratch / "logs",
        install=install_line(plan.project),
        refresh=tuple(Refresh(tuple(variants), command) for command, variants in refresh.items()),
        warnings=plan.warnings,
        removed=tuple(dist.removed),
    )


def _public_result(build: Build, result: Result) -> BuildResult:
    audit = audited(result.audit) if result.audit else None
    return BuildResult(
        identify(build),
        result.outcome,
        result.reason,
        result.seconds,
        result.log,
        audit,
        compiles=result.compiles,
        units=result.units,
        jobs=result.jobs,
    )
