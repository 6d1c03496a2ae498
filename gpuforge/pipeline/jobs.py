"""Where a build runs, and what its builder is given."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuforge.builders import Job, emulation
from gpuforge.errors import BadInput
from gpuforge.pipeline.caches import Caches
from gpuforge.pipeline.hooks import write_hook
from gpuforge.pipeline.sandbox import write_sandbox
from gpuforge.plan.builds import Build, Plan
from gpuforge.plan.workspace import Workspace
from gpuforge.util.digest import digest


def check_scratch(plan: Plan) -> None:
    scratch = plan.project.scratch
    if any(letter.isspace() for letter in str(scratch)):
        raise BadInput(
            f"the build folder '{scratch}' has a space in its path, which compilers' scripts cannot take",
            "Set GPUFORGE_CACHE to a folder with no space in its path.",
        )


def folder_for(plan: Plan, build: Build) -> Path:
    """Return a folder that only the builds of one compile share.

    So that ccache hits, it stays the same for a new version.
    """

    def place(one: Build) -> tuple[str, list[str], str]:
        name = one.output.project if one.output.staging else one.output.name
        return name, one.variant_names, one.output.subdir

    alike = [plan.compiled_with(one)[0] for one in plan.builds if place(one) == place(build)]
    number = list(dict.fromkeys(alike)).index(plan.compiled_with(build)[0])
    return plan.project.scratch / f"{place(build)[0][:24]}-{digest([place(build), number])[:8]}"


def new_log(plan: Plan, build: Build) -> Path:
    log = plan.project.scratch / "logs" / f"{build.output.label}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_bytes(b"")
    return log


def prepared_job(
    plan: Plan, build: Build, workspace: Workspace, caches: Caches, shown: Sequence[Path] = ()
) -> Job:
    """Return the workspace's job with its compiler cache, and with any sandbox, SDK and emulator."""
    variables: dict[str, str] = {}
    readable = [*shown, *(one.objects for one in workspace.histories)]
    if build.sdk:
        variables |= build.sdk.environment()
        readable += [build.sdk.folder, build.sdk.folder.resolve()]
    if emulator := emulation.find_emulator(build.platform):
        variables |= emulator.variables(workspace.folder)
        readable += [emulator.qemu, emulator.sysroot]
    program = None
    if plan.project.sandbox:
        readable += plan.builder_for(build).script_needs()
        program = write_sandbox(workspace.folder, readable, plan.project.show_host_at, caches.writable)
    if variables:
        program = write_hook(
            workspace.folder / "hook", emulation.SCRIPT if emulator else None, variables, program
        )
    return replace(
        workspace.job, compiler_cache=caches.attach(workspace.folder), sandbox=program, variables=variables
    )
