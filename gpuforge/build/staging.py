"""Lets the outputs of one staging step share a single compile.

rattler-build keeps a step's result under a key that ignores the contents of files, so its cache would serve
old code after an edit. It is therefore handed on only within one run, and only while no input has changed.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from gpuforge.build.jobs import job_name
from gpuforge.conda.build_record import BuildRecord
from gpuforge.conda.channel import Channel
from gpuforge.plan.builds import Build, Plan
from gpuforge.plan.outside import outside_inputs
from gpuforge.plan.staleness import record_for
from gpuforge.plan.workspace import Workspace
from gpuforge.util.folders import remove_folder

_CACHE = "build_cache"  # in the builder's output folder


@dataclass(frozen=True)
class _Kept:
    folder: Path
    build: Build  # the last one that was made from it
    record: BuildRecord


class StagedFiles:
    def __init__(self, plan: Plan, dist: Channel) -> None:
        self._plan, self._dist = plan, dist
        self._kept: dict[Path, _Kept] = {}  # by workspace

    def keep(self, build: Build, workspace: Workspace, record: BuildRecord) -> None:
        """Take the builder's cache out of a workspace, if another output is still to be made from it."""
        cache = workspace.job.channel / _CACHE
        if cache.exists() and build is not self._plan.compiled_with(build)[-1]:
            folder = self._place_for(build)
            cache.rename(folder)
            self._kept[workspace.folder] = _Kept(folder, build, record)

    def restore(self, build: Build, workspace: Workspace, record: BuildRecord) -> BuildRecord:
        """Put the cache into a new workspace. Return the build record, with what the compile has read."""
        kept = self._kept.pop(workspace.folder, None)
        if kept and self._is_current(kept):
            kept.folder.rename(workspace.job.channel / _CACHE)
            return replace(record, history=kept.record.history)
        remove_folder(self._place_for(build))  # a run that was killed may have left one, too
        return record

    def discard(self) -> None:
        while self._kept:
            remove_folder(self._kept.popitem()[1].folder)

    def _is_current(self, kept: _Kept) -> bool:
        now = record_for(self._plan, kept.build, self._dist, self._plan.project.root)
        now = replace(now, outside=outside_inputs(kept.build).digests, history=kept.record.history)
        return not now.changes_since(kept.record)

    def _place_for(self, build: Build) -> Path:
        return self._plan.project.scratch / f"{job_name(self._plan, build)}-staged"
