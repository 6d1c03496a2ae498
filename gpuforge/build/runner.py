"""Builds what is stale, side by side, and lets each package that passes into the channel."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Literal, Protocol

from gpuforge.audit.report import Report
from gpuforge.build.caches import Caches, Compiles, count_compiles, warn_of_remote_errors
from gpuforge.build.finalize import files_with_credentials, finalize, need_of
from gpuforge.build.gate import Gate
from gpuforge.build.jobs import check_scratch, folder_for, job_name, lock_folder, new_log, prepared_job
from gpuforge.build.logs import excerpt
from gpuforge.build.pruning import prune
from gpuforge.build.staging import StagedFiles
from gpuforge.build.units import Unit, UnitWatcher
from gpuforge.builders import Output
from gpuforge.builders.caching import keep_records
from gpuforge.conda.build_record import BuildRecord
from gpuforge.conda.channel import Channel
from gpuforge.conda.package import Package
from gpuforge.facts import Artifact
from gpuforge.facts.archives import read_archive
from gpuforge.plan.builds import Build, Plan
from gpuforge.plan.outside import outside_inputs, takes_from_channels
from gpuforge.plan.staleness import Status, changes, record_for
from gpuforge.plan.superseded import superseded_by
from gpuforge.plan.workspace import Workspace, make_workspace
from gpuforge.util.folders import remove_folder
from gpuforge.util.locks import lock_beside, try_lock
from gpuforge.util.process import Children
from gpuforge.util.resources import free_memory
from gpuforge.util.text import first_few


@dataclass(frozen=True)
class Result:
    outcome: Literal["built", "fresh", "failed", "skipped", "unavailable", "on request", "sharded"]
    reason: str = ""
    seconds: float | None = None
    log: Path | None = None
    replaced: bool = False  # it took the place of an earlier package, which environments may hold
    audit: Report | None = None
    compiles: Compiles | None = None  # where it had shards or remote storage
    units: tuple[Unit, ...] = ()
    jobs: int | None = None  # where memory allowed fewer than there were cores


class Observer(Protocol):
    def started(self, build: Build, reason: str, log: Path) -> None: ...

    def finished(self, build: Build, result: Result) -> None: ...


@dataclass(frozen=True)
class _Running:
    build: Build
    cores: int
    memory: int  # what its heaviest units took before
    is_held_back: bool  # by that
    workspace: Workspace
    record: BuildRecord
    log: Path
    start: float
    lock: IO[bytes]  # of its folder


class Runner:
    """Only the builder runs in other threads. The channel is read and written from this one."""

    def __init__(
        self,
        plan: Plan,
        statuses: Mapping[Build, Status],
        dist: Channel,
        observer: Observer,
        caches: Caches | None = None,
    ) -> None:
        self._caches, self._watcher, self._memory = caches or Caches(), UnitWatcher(), free_memory()
        self._plan, self._statuses, self._dist, self._observer = plan, statuses, dist, observer
        self._gate, self._locks = Gate(plan), ExitStack()
        self._staged = StagedFiles(plan, dist)
        self._waiting = [build for build, status in statuses.items() if status.state == "stale"]
        self._running: dict[Future[bool], _Running] = {}
        self._results = {
            build: Result(status.state, status.reason)
            for build, status in statuses.items()
            if status.state != "stale"
        }

    def run(self, jobs: int, keep_going: bool) -> dict[Build, Result]:
        """`jobs` is the number of cores, shared among the builds that run at once."""
        if self._waiting:
            check_scratch(self._plan)
        self._check_channels()
        with self._locks, Children() as children, ThreadPoolExecutor(jobs) as pool, self._watcher:
            try:
                while True:
                    failed = any(result.outcome == "failed" for result in self._results.values())
                    ready = self._ready() if keep_going or not failed else []
                    free = jobs - sum(running.cores for running in self._running.values())
                    weights = [self._weight(build) for build in ready]
                    for index, build in enumerate(ready):
                        if free > 0:
                            share = round(free * weights[index] / sum(weights[index:]))
                            free -= self._start(build, max(1, share), pool, children)
                    if not self._running:
                        break
                    for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                        self._finish(self._running.pop(future), future.result())
            finally:
                children.stop()
                self._staged.discard()
        return {build: self._results.get(build) or self._skipped(build) for build in self._statuses}

    def _check_channels(self) -> None:
        """The builders would wait many minutes for a server that never answers."""
        for build in {one.channels: one for one in self._waiting if takes_from_channels(one)}.values():
            from gpuforge.conda import solver  # slow to load

            solver.Index(build.channels, build.output.subdir).query([build.output.name])

    def _ready(self) -> list[Build]:
        """Those that most others wait for come first, and then those that are likely to take longest."""
        ready: list[Build] = []
        for build in list(self._waiting):
            if not all(
                need in self._results and self._results[need].outcome in ("built", "fresh")
                for need in build.needs
            ):
                continue
            if self._statuses[build].provisional and not changes(self._plan, build, self._dist):
                self._waiting.remove(build)
                self._record(build, Result("fresh", "what it builds against came out the same"))
            elif not self._folder_is_taken(build, ready):
                ready.append(build)
        return sorted(ready, key=lambda build: (self._weight(build), _effort(build)), reverse=True)

    def _weight(self, build: Build) -> int:
        """Count it, and the builds that wait for it. Cores are shared out by this, so that few go idle."""
        return 1 + sum(build in other.needs for other in self._waiting)

    def _folder_is_taken(self, build: Build, ready: Sequence[Build]) -> bool:
        """Outputs of one staging step are packaged one after another, as its files name their folder."""
        busy = [*ready, *(running.build for running in self._running.values())]
        return not set(busy).isdisjoint(self._plan.compiled_with(build))

    def _start(self, build: Build, offered: int, pool: ThreadPoolExecutor, children: Children) -> int:
        """Return the cores that it takes. With none, it waits for its folder, or for memory."""
        peaks = self._caches.peaks(job_name(self._plan, build))
        cores = peaks.jobs_within(self._memory - sum(one.memory for one in self._running.values()), offered)
        if not cores and self._running:
            return 0
        cores, folder = max(cores, 1), folder_for(self._plan, build)
        # It waits only while it holds no other folder, so two processes cannot wait for each other.
        if not (held := try_lock(lock_beside(folder)) if self._running else lock_folder(folder)):
            return 0
        self._locks.enter_context(held)
        self._waiting.remove(build)
        log = new_log(self._plan, build)
        start = time.monotonic()
        # The record must never describe something newer than the builder is given. So what lies outside the
        # project is recorded first, and the files are recorded from their copy.
        outside = outside_inputs(build).digests
        workspace = make_workspace(build, self._dist, folder)
        record = replace(record_for(self._plan, build, self._dist, workspace.root), outside=outside)
        record = self._staged.restore(build, workspace, record)
        builder, job = self._plan.builder_for(build), prepared_job(self._plan, build, workspace, self._caches)
        future = pool.submit(builder.build, job, record.dumps(), cores, log, children)
        memory = peaks.memory_for(cores)
        running = _Running(build, cores, memory, cores < offered, workspace, record, log, start, held)
        self._running[future] = running
        self._observer.started(build, self._statuses[build].reason, log)
        return cores

    def _finish(self, running: _Running, passed: bool) -> None:
        build, package = running.build, running.workspace.job.channel / running.build.output.path
        used = [history for history in running.workspace.histories if history.was_used]
        history = {self._plan.project.relative(one.checkout): one.state for one in used}
        record = replace(running.record, history={**(running.record.history or {}), **history})
        running = replace(running, record=record)
        self._staged.keep(build, running.workspace, record)
        folder, name = running.workspace.folder, job_name(self._plan, build)
        compiles, units = count_compiles(folder), tuple(self._watcher.take(folder))
        self._caches.peaks(name).add(units, is_whole=passed)
        warn_of_remote_errors(folder, build.output.label)
        if not passed:
            result = Result("failed", excerpt(running.log))
        elif not package.exists():
            result = Result(
                "failed", f"No {package.name} was written. Its name must not depend on time or place."
            )
        elif _came_out_empty(build.output, package):
            result = Result("failed", "The script installed no file. Have it install into $PREFIX.")
        else:
            result = self._admit(running, package)
        if self._caches.store and result.outcome == "built":
            self._caches.store.settle_times(name, {unit.path: unit.seconds for unit in units})
        result = replace(
            result, compiles=compiles, units=units, jobs=running.cores if running.is_held_back else None
        )
        running.lock.close()
        self._record(build, replace(result, seconds=time.monotonic() - running.start, log=running.log))

    def _admit(self, running: _Running, package: Path) -> Result:
        build, workspace = running.build, running.workspace
        artifact = read_archive(package)
        if artifact.complete:
            artifact.sdk = need_of(artifact, build.sdk)
            self._finalize(running, artifact)
            artifact.size = package.stat().st_size
            if leaks := files_with_credentials(package):
                remove_folder(workspace.folder)
                advice = "Keep the build from writing it into $PREFIX."
                return Result("failed", f"The package holds a credential, in {first_few(leaks)}. {advice}")
        pending = [*self._waiting, *(other.build for other in self._running.values())]
        report = self._gate.check(build, workspace.job, self._dist, pending, artifact)
        if report.failed:
            return Result("failed", f"The audit refused {package}: {', '.join(report.faults)}", audit=report)
        replaced = build.output.path in self._dist.packages or bool(
            superseded_by(self._plan, build, self._dist)
        )
        self._dist.add(package)
        prune(self._plan, self._dist)
        remove_folder(workspace.folder)
        return Result("built", self._statuses[build].reason, replaced=replaced, audit=report)

    def _finalize(self, running: _Running, artifact: Artifact) -> None:
        dependencies = self._plan.builder_for(running.build).dependencies(Path(artifact.path))
        keep_records(running.build.channels, dependencies)
        own = {package.index["name"] for package in Channel(running.workspace.job.channel).packages.values()}
        finalize(running.build, artifact, running.record, dependencies, own)

    def _record(self, build: Build, result: Result) -> None:
        self._results[build] = result
        self._observer.finished(build, result)

    def _skipped(self, build: Build) -> Result:
        for need in build.needs:
            if need in self._results and self._results[need].outcome == "failed":
                return Result("skipped", f"needs {need.output.name}, which failed")
        return Result("skipped", "stopped at the first failure; --keep-going builds it")


def _effort(build: Build) -> tuple[int, int]:
    """GPU code is compiled once for each architecture. Short builds are left to fill the cores at the end."""
    if not build.output.build_specs:
        return 0, 0
    return len(build.declared_archs), len(build.output.host_specs) + 1


def _came_out_empty(output: Output, path: Path) -> bool:
    """A metapackage has requirements, and a mutex has no script."""
    scripted = output.sources and output.recipe["build"].get("script") and not output.run_specs
    return bool(scripted and (package := Package.read(path)) and not package.files)
