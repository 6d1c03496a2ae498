"""Builds a project, and tries again with what a failure shows to be missing."""

import atexit
import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from gpuforge.build.memory import Peaks
from gpuforge.build.units import UnitWatcher
from gpuforge.builders.environment import compiler_cache
from gpuforge.errors import BadInput
from gpuforge.install.portable import make_portable
from gpuforge.install.source.backend import HookFailed, open_backend
from gpuforge.install.source.checks import check_editable, check_wheel
from gpuforge.install.source.editable import built_in_place, exposed_by, libraries_in
from gpuforge.install.source.failures import build_error, next_needs, ran_out_of_memory
from gpuforge.install.source.metadata import (
    Metadata,
    build_system,
    parse_metadata,
    setup_text,
    static_metadata,
)
from gpuforge.install.source.needs import Needs, compiling_for, first_needs, saved_needs
from gpuforge.install.source.opening import Source
from gpuforge.install.source.overlay import build_requirements, fill_overlay
from gpuforge.install.source.progress import Progress, log_progress, reporting
from gpuforge.install.source.workspace import Workspace, open_workspace
from gpuforge.toolchain import Toolchain, toolchain_for
from gpuforge.toolchain.target import Target
from gpuforge.util.folders import remove_folder
from gpuforge.util.resources import default_jobs, free_memory

if TYPE_CHECKING:
    from pyproject_hooks import BuildBackendHookCaller

_Answer = TypeVar("_Answer")
_MOST_ATTEMPTS = 16
_MEMORY_PER_JOB = 3 << 30  # a first guess: most units that include torch's headers take less
_LOG = logging.getLogger(__name__)


def metadata_of(source: Source, target: Target) -> Metadata:
    """Return the project's name, version and requirements, without compiling it.

    Where its files do not promise them, this asks the backend, with the toolchain that a setup.py expects.
    """
    if metadata := static_metadata(source):
        # A plan must not promise a build for GPUs that are not known.
        compiling_for(target, first_needs(source, target))
        return metadata
    with open_workspace(source, target) as workspace:
        output = workspace.output
        name, _, _ = _call(workspace, lambda hooks: hooks.prepare_metadata_for_build_wheel(str(output)))
        metadata = parse_metadata((output / name / "METADATA").read_text("utf-8", "replace"))
        workspace.remove_products()
    return metadata


def build_wheel(source: Source, target: Target, progress: Progress = log_progress) -> Path:
    """Return a portable wheel. It lasts until this process ends, so `keep` it."""
    with open_workspace(source, target) as workspace:
        name, needs, toolchain = _call(
            workspace, lambda hooks: hooks.build_wheel(str(workspace.output)), progress
        )
        wheel = workspace.output / name
        check_wheel(wheel, workspace, needs)
        if toolchain:
            wheel = make_portable(wheel, target, toolchain, source.spec, source.identity)
        return _take(wheel, workspace)


def build_editable(source: Source, target: Target, progress: Progress = log_progress) -> Path:
    """Build in the user's folder, and return the editable wheel (PEP 660) that leads to it."""
    with open_workspace(source, target, in_place=True) as workspace:
        before = libraries_in(source.folder)
        name, needs, toolchain = _call(
            workspace, lambda hooks: hooks.build_editable(str(workspace.output)), progress
        )
        wheel, after = workspace.output / name, libraries_in(source.folder)
        changed = {file for file, time in after.items() if before.get(file) != time}
        exposed = exposed_by(wheel)
        check_editable(wheel, workspace, needs, exposed, after, changed)
        if toolchain:
            in_place = list(built_in_place(exposed, changed, target))
            wheel = make_portable(wheel, target, toolchain, str(source.folder), source.identity, in_place)
        return _take(wheel, workspace)


def _take(wheel: Path, workspace: Workspace) -> Path:
    """Move the wheel to where no other run can remove it, and free the rest."""
    folder = Path(tempfile.mkdtemp(prefix="gpuforge-built-"))
    atexit.register(remove_folder, folder)
    taken = Path(shutil.move(wheel, folder / wheel.name))
    workspace.remove_products()
    return taken


def _call(
    workspace: Workspace,
    hook: Callable[["BuildBackendHookCaller"], _Answer],
    progress: Progress | None = None,
) -> tuple[_Answer, Needs, Toolchain | None]:
    """Call a hook until it passes, or until its log shows nothing more to add. A build has a `progress`."""
    source, target = workspace.source, workspace.target
    needs = saved_needs(workspace.needs_file) or first_needs(source, target)
    jobs = _jobs(workspace)
    for _ in range(_MOST_ATTEMPTS):
        toolchain_target = compiling_for(target, needs)
        folder = workspace.reset()
        _fill_overlay(workspace, needs)
        toolchain = None if needs.compilers == "none" else toolchain_for(toolchain_target, needs.libraries)
        if progress and toolchain:
            _LOG.info("%s: building with %s, %d at a time", source.label, toolchain.description, jobs)
        try:
            with open_backend(workspace, folder, needs, toolchain, jobs) as hooks:
                needs = _with_backends_requirements(workspace, needs, hooks)
                answer = _watched(workspace, lambda: hook(hooks), progress)
        except HookFailed:
            if ran_out_of_memory(workspace):
                if jobs == 1:
                    break
                jobs, reason = max(1, min(jobs // 2, _jobs(workspace))), "it ran out of memory"
            elif remedy := next_needs(workspace, needs):
                needs, reason = remedy
                needs.save(workspace.needs_file)
            else:
                break
            _LOG.info("%s: %s. Trying again", source.label, reason)
        else:
            return answer, needs, toolchain
    # What was added has not helped, and might stand in the way once the cause is gone.
    workspace.needs_file.unlink(missing_ok=True)
    raise build_error(workspace, needs)


def _fill_overlay(workspace: Workspace, needs: Needs) -> None:
    source, target = workspace.source, workspace.target
    requirements = build_requirements(build_system(source.folder), needs.requirements, target)
    fill_overlay(workspace.overlay, requirements, target, source.label, source.index_flags)


def _with_backends_requirements(workspace: Workspace, needs: Needs, hooks: "BuildBackendHookCaller") -> Needs:
    """Ask the backend what else it requires, and add that to the overlay."""
    folder = workspace.source.folder
    # setuptools would run all of setup.py, only to report its setup_requires.
    if build_system(folder).is_setuptools and (needs.has_asked or "setup_requires" not in setup_text(folder)):
        return needs
    ask = hooks.get_requires_for_build_editable if workspace.in_place else hooks.get_requires_for_build_wheel
    requirements = tuple(dict.fromkeys((*needs.requirements, *ask())))
    needs = replace(needs, requirements=requirements, has_asked=not workspace.in_place)
    _fill_overlay(workspace, needs)
    needs.save(workspace.needs_file)
    return needs


def _watched(workspace: Workspace, call: Callable[[], _Answer], progress: Progress | None) -> _Answer:
    """Make the call. For a build, report its progress and keep the memory that its units take."""
    if not progress:
        return call()
    with (
        UnitWatcher() as watcher,
        reporting(workspace.source.label, workspace.log, workspace.statistics, progress),
    ):
        try:
            return call()
        finally:
            _peaks(workspace).add(watcher.take(workspace.copy), is_whole=False)


def _peaks(workspace: Workspace) -> Peaks:
    return Peaks(compiler_cache() / "units", workspace.folder.name)


def _jobs(workspace: Workspace) -> int:
    """Return the user's MAX_JOBS, or else how many compilers the cores and the free memory allow."""
    if chosen := os.environ.get("MAX_JOBS", "").strip():
        if not chosen.isdecimal() or not int(chosen):
            raise BadInput(f"MAX_JOBS is '{chosen}'", "Set it to a whole number from 1, or unset it.")
        return int(chosen)
    guess = default_jobs(memory_per_job=_MEMORY_PER_JOB)
    return max(1, _peaks(workspace).jobs_within(free_memory(), guess))
