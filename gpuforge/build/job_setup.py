"""Where a build runs, and what its builder is given."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

from gpuforge.build.caches import Caches, ccache_variables
from gpuforge.build.hooks import write_hook
from gpuforge.build.sandbox import write_sandbox
from gpuforge.builders import Job, emulation
from gpuforge.builders.environment import source_date
from gpuforge.errors import BadInput
from gpuforge.plan.builds import Build, Plan
from gpuforge.plan.workspace import Workspace
from gpuforge.util.cache import BUILDS, cache_folder
from gpuforge.util.digest import digest
from gpuforge.util.locks import lock, lock_beside

# Build folders have paths of one length, since gcc leaves that length in each binary. The padding is never
# empty, so that no compressed data can hold the path as it is.
_PATH_LENGTH = 146
_PADDING = "_" * 8
_PYTHON_AXES = re.compile("python|numpy|torch")  # in the names of variant keys


def check_scratch(plan: Plan) -> None:
    """Refuse a cache folder that has a space in its path."""
    scratch = plan.project.scratch
    if any(letter.isspace() for letter in str(scratch)):
        raise BadInput(
            f"the build folder '{scratch}' has a space in its path, which compilers' scripts cannot take",
            "Set GPUFORGE_CACHE to a folder with no space in its path.",
        )


def job_name(plan: Plan, build: Build) -> str:
    """Return a name that only the builds of one compile share. It stays the same for a new version."""
    return _name(plan, build, lambda other: other)


def folder_name(plan: Plan, build: Build) -> str:
    """Return a name that the build shares with those for other Pythons and torches, if it uses ccache.

    Objects hold their paths, so ccache serves one build's units to another only in the same folder.
    """
    if not build.uses_ccache:
        return job_name(plan, build)
    return _name(plan, build, _other_axes)


def _other_axes(build: Build) -> list[tuple[str, object]]:
    return sorted(item for item in build.output.variant.items() if not _PYTHON_AXES.search(item[0]))


def _name(plan: Plan, build: Build, key: Callable[[Build], object]) -> str:
    """Return a name for the compiles of the build's package and variants that have the same `key`."""

    def identity(other: Build) -> tuple[str, list[str], str]:
        name = other.output.project if other.output.staging else other.output.name
        return name, other.variant_names, other.output.subdir

    keys: list[object] = []
    for other in plan.builds:
        if identity(other) == identity(build) and (its_key := key(plan.compiled_with(other)[0])) not in keys:
            keys.append(its_key)
    number = keys.index(key(plan.compiled_with(build)[0]))
    return f"{identity(build)[0][:24]}-{digest([identity(build), number])[:8]}"


def folder_for(plan: Plan, build: Build) -> Path:
    """Return the build's folder. All checkouts share it, so that they give the same bytes."""
    path = os.fsencode(cache_folder() / BUILDS / (folder_name(plan, build) + _PADDING))
    return Path(os.fsdecode(path.ljust(_PATH_LENGTH, b"_")))


def lock_folder(folder: Path) -> IO[bytes]:
    """Wait until no other process builds in the folder, and return a file that holds its lock."""
    notice = f"Waiting for another build of {folder.name.rpartition('-')[0]} to end..."
    return lock(lock_beside(folder), notice)


def new_log(plan: Plan, build: Build) -> Path:
    """Return the path of the build's log, after emptying it."""
    log = plan.project.scratch / "logs" / f"{build.output.label}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_bytes(b"")
    return log


def prepared_job(
    plan: Plan, build: Build, workspace: Workspace, caches: Caches, shown: Sequence[Path] = ()
) -> Job:
    """Return the workspace's job with its compiler cache, and with any sandbox, SDK and emulator."""
    variables: dict[str, str] = {}
    readable = [*shown, *(history.objects for history in workspace.histories)]
    if build.sdk:
        variables |= build.sdk.environment()
    if emulator := emulation.find_emulator(build.platform):
        variables |= emulator.variables(workspace.folder)
        readable += [emulator.qemu, emulator.sysroot]
    launcher = None
    if plan.project.sandbox:
        readable += plan.builder_for(build).script_needs()
        shown_at = plan.project.show_host_at
        launcher = write_sandbox(workspace.folder, readable, shown_at, caches.writable, sdk=build.sdk)
    settings = variables | ccache_variables(workspace.folder) | {"SOURCE_DATE_EPOCH": source_date()}
    launcher = write_hook(
        workspace.folder / "hook", emulation.SCRIPT if emulator else None, settings, launcher
    )
    return replace(
        workspace.job,
        compiler_cache=caches.make_ccache_dir(workspace.folder),
        launcher=launcher,
        variables=variables,
    )
