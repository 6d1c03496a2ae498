"""Runs a recipe's build script on a copy of its sources, with compilers that only record their commands."""

import logging
import os
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuforge.build.sandbox import write_sandbox
from gpuforge.builders import Output
from gpuforge.builders.environment import source_date
from gpuforge.builders.shims import shims_for
from gpuforge.conda.channel import Channel
from gpuforge.errors import GpuforgeError
from gpuforge.gpu.registry import vendors
from gpuforge.plan.availability import pinned
from gpuforge.plan.builds import Build
from gpuforge.plan.history import lend_history
from gpuforge.plan.source_files import list_source
from gpuforge.probe.calls import read_calls
from gpuforge.probe.headers import write_scan
from gpuforge.probe.observation import Folders, Observation, observe
from gpuforge.probe.tools import watch_tools
from gpuforge.util.cache import BUILDS, CACHE_LOCK, cache_folder
from gpuforge.util.folders import remove_folder
from gpuforge.util.globs import Source
from gpuforge.util.locks import lock, lock_beside
from gpuforge.util.platforms import native_platform
from gpuforge.util.process import Children
from gpuforge.variants.sdk import Sdk

_HELPERS = Path(__file__).with_name("helpers")
_COMPILERS = [
    "*-conda-*-cc *-conda-*-gcc *-conda-*-c++ *-conda-*-g++",
    *(name for vendor in vendors() for name in vendor.patterns.programs),
]
_TIMEOUT_SECONDS = 900
_UNREAD = 1  # the access time that a copied source starts with


@dataclass(frozen=True)
class DryBuild:
    """What one dry build is given."""

    output: Output
    recipe_folder: Path
    sources: Sequence[Source]
    project: str = ""  # its folder among the sources
    shown: Sequence[str] = ()  # as `show_host_at` in the settings
    checkout: Path | None = None  # the repository whose history it may read
    own_architectures: bool = False  # leave CMake's and torch's architectures to the project's defaults
    sdk: Sdk | None = None  # one with a layout
    edit: Callable[[str], str] = str  # applied to the text of the output's script


class DryBuilder:
    """Runs one dry build after another in a folder, and changes its environments only as they differ."""

    def __init__(self, folder: Path, channels: Sequence[str], log: Path) -> None:
        self.folder, self._channels, self._log = folder, channels, log
        self._installed: dict[Path, Sequence[str]] = {}
        self._host_files: set[str] = set()
        self.why_no_sandbox: GpuforgeError | None = None

    def run(self, job: DryBuild) -> Observation:
        """Return what the build does. Raise `Unsolvable` if the channels lack what its recipe requires."""
        work = self.folder / "work"
        folders = Folders(
            self.folder / "build_env",
            self.folder / "host_env",
            work,
            work / job.project,
            self.folder / "records",
        )
        activation = self._install(job.output, folders)
        for path in (work, folders.records, self.folder / "sandbox", folders.build / "staged"):
            remove_folder(path)
        folders.records.mkdir()
        watch_tools(folders.records)
        copies = _copy_sources(job.sources, work)
        readable = [_HELPERS, job.recipe_folder]
        if job.checkout:
            readable.append(lend_history(job.checkout, work, self.folder / "git-config").objects)
        variables = self._variables(job, folders)
        if job.sdk:
            _add_compilers(job.sdk, folders.build / "bin")
            variables = job.sdk.environment() | variables
        launcher = self._sandbox(readable, job)

        def run_script(lines: Sequence[str], log: Path) -> bool:
            script = self.folder / "probe.sh"
            script.write_text("\n".join([*activation, *lines, ""]), "utf-8")
            command = [*launcher, "timeout", "--verbose", str(_TIMEOUT_SECONDS), "bash", str(script)]
            with Children() as children:
                return not children.run(command, variables, log, work)

        self._log.write_bytes(b"")
        script = self._write_script(job)
        passed = run_script([shlex.join(["exec", "bash", str(_HELPERS / "run.sh"), str(script)])], self._log)
        calls = read_calls(folders.records)
        if scans := write_scan(calls, folders.records):
            run_script(["export PROBE_ANSWERS=1", *scans], self.folder / "scan.log")
        read = [path for path in copies if path.exists() and path.stat().st_atime != _UNREAD]
        installed = _files_in(folders.host) - self._host_files
        # A file system may keep no access times.
        observation = observe(folders, passed, self._log, calls, read or copies, installed)
        given = job.sdk.libraries if job.sdk else ()
        missing = [name for name in observation.missing_libraries if f"lib{name}.so" not in given]
        return replace(observation, missing_libraries=missing)

    def _install(self, output: Output, folders: Folders) -> list[str]:
        """Make the environments hold the output's requirements alone. Return the lines that activate them."""
        from gpuforge.conda import solver  # slow to load

        for path in _files_in(folders.host) - self._host_files:
            os.unlink(path)  # noqa: PTH108 (the last dry build has installed it)
        channels = list(self._channels)
        if shims := shims_for(output, channels):
            channel = Channel(self.folder / "shims")
            channel.sync()
            for shim in shims:
                channel.add(shim)
            channels.insert(0, channel.folder.as_uri())
        for prefix, listed in ((folders.host, output.host_specs), (folders.build, output.build_specs)):
            specs = sorted(pinned(spec, output) for spec in listed)
            if self._installed.get(prefix) != specs:
                records = solver.Index(channels, to_install=True).solve(specs) if specs else []
                if prefix == folders.build:  # its compilers have been replaced
                    remove_folder(prefix)
                prefix.mkdir(exist_ok=True)
                solver.link(records, prefix)
                self._installed[prefix] = specs
                self._host_files = _files_in(folders.host)
        # The compilers' scripts print every variable that they set, which would pass for the build's error.
        return ["{", solver.activation(folders.host), solver.activation(folders.build), "} >/dev/null"]

    def _sandbox(self, readable: Sequence[Path], job: DryBuild) -> list[str]:
        """Return the words that start a command in the sandbox, or none where that cannot start."""
        try:
            return [str(write_sandbox(self.folder, readable, job.shown, [self.folder], sdk=job.sdk))]
        except GpuforgeError as error:
            if not self.why_no_sandbox:
                logging.getLogger(__name__).warning(
                    "The build files run on a copy with no sandbox, since %s", error.cause
                )
            self.why_no_sandbox = error
            return []

    def _write_script(self, job: DryBuild) -> Path:
        """Write the output's build script to a file, wherever the recipe has it."""
        files = [job.recipe_folder / name for name in job.output.scripts]
        content = _script_section(job.output).get("content", "")
        if file := next(filter(Path.is_file, files), None):
            content = file.read_text("utf-8-sig")
        script = self.folder / "build.sh"
        script.write_text(job.edit(content if isinstance(content, str) else "\n".join(content)), "utf-8")
        return script

    def _variables(self, job: DryBuild, folders: Folders) -> dict[str, str]:
        """Return the variables that rattler-build gives a script, and those of the probe's helpers."""
        output, platform = job.output, native_platform()
        values: dict[str, object] = {
            **output.variant,
            **_script_section(output).get("env", {}),
            **dict.fromkeys(("build_platform", "host_platform", "target_platform", "SUBDIR"), platform),
            **dict.fromkeys(("SRC_DIR", "HOME"), folders.sources),
            **dict.fromkeys(("CONDA_BUILD", "PIP_NO_INDEX", "PYTHONNOUSERSITE"), 1),
            "PATH": os.defpath,
            "LC_ALL": "C.UTF-8",
            "PREFIX": folders.host,
            "BUILD_PREFIX": folders.build,
            "RECIPE_DIR": job.recipe_folder,
            "PYTHON": folders.host / "bin/python",
            "PKG_CONFIG_PATH": folders.host / "lib/pkgconfig",
            "PKG_NAME": output.name,
            "PKG_VERSION": output.version,
            "CPU_COUNT": len(os.sched_getaffinity(0)),
            "SHLIB_EXT": ".so",
            "SOURCE_DATE_EPOCH": source_date(),
            "CCACHE_DIR": "",
            "CCACHE_DISABLE": 1,
            "PROBE": self.folder,
            "PROBE_COMPILERS": " ".join(_COMPILERS),
            "PROBE_PROJECT": job.project,
            "PROBE_OWN_ARCHITECTURES": "1" if job.own_architectures else "",
        }
        for path in folders.host.glob("lib/python3.??/site-packages"):
            values |= {"SP_DIR": path, "PY_VER": path.parent.name.removeprefix("python")}
        return {name: str(value) for name, value in values.items()}


@contextmanager
def dry_builder(channels: Sequence[str]) -> Iterator[DryBuilder]:
    """Give a dry builder in a new folder of the cache, which is removed afterwards."""
    folder = cache_folder() / BUILDS / f"probe-{os.urandom(4).hex()}{'_' * 8}"
    with lock(cache_folder() / CACHE_LOCK, shared=True), lock(lock_beside(folder)):
        folder.mkdir()
        try:
            yield DryBuilder(folder, channels, folder / "probe.log")
        finally:
            remove_folder(folder)
            lock_beside(folder).unlink()


def observe_build(build: Build, edit: Callable[[str], str] = str) -> Observation | None:
    """Return what a dry run of a project's build shows, or None if it cannot have one.

    `edit` may change the text of the build script for this run.
    """
    output, project = build.output, build.inputs.project
    is_plain = build.recipe.name == "recipe.yaml" and not (build.against or output.staging)
    if build.sdk and (build.sdk.absence or not build.sdk.layout or "variant_sdk" not in output.variant):
        return None  # the recipe does not wrap the SDK's compilers, which would really compile
    if not is_plain or output.subdir != native_platform() or output.downloads or not output.sources:
        return None
    top = output.sources[0].path
    within = os.path.relpath(project.root, top) if project.root.is_relative_to(top) else ""
    job = DryBuild(output, build.recipe.parent, output.sources, within, project.show_host_at)
    with dry_builder(build.channels) as builder:
        return builder.run(replace(job, sdk=build.sdk, edit=edit))


def _add_compilers(sdk: Sdk, programs: Path) -> None:
    """Write scripts for the SDK's compilers as toolchain.sh would, but early enough to be replaced."""
    if not (sdk.vendor and sdk.layout):
        return
    programs.mkdir(exist_ok=True)
    within = sdk.layout.compilers.relative_to(sdk.folder)
    for name in sdk.vendor.patterns.programs:
        if (script := programs / name).is_symlink() or not script.exists():
            script.unlink(missing_ok=True)
            script.write_text(f'#!/bin/bash\nexec "${{GPUFORGE_SDK_MOUNT:-$SDK}}/{within}/{name}" "$@"\n')
            script.chmod(0o755)


def _script_section(output: Output) -> Mapping[str, Any]:
    """Return the rendered `script`, in its long form."""
    script = output.recipe["build"].get("script") or {}
    return script if isinstance(script, dict) else {"content": script}


def _copy_sources(sources: Sequence[Source], work: Path) -> list[Path]:
    """Copy what the builder would into the folder, and return the files there, each marked as unread."""
    copies = []
    work.mkdir()
    for source in sources:
        top = source.path if source.path.is_dir() else source.path.parent
        for path in list_source(source, [cache_folder()]).files:
            copy = work / path.relative_to(top)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if os.path.lexists(copy):
                continue
            if path.is_symlink():
                # With no sandbox, the build could write through a link that leads out of the copy.
                if (target := path.resolve()).is_relative_to(top.resolve()):
                    copy.symlink_to(os.path.relpath(work / target.relative_to(top.resolve()), copy.parent))
            elif path.is_dir():
                copy.mkdir()
            else:
                shutil.copy2(path, copy)
                os.utime(copy, ns=(_UNREAD * 10**9, copy.stat().st_mtime_ns))
                copies.append(copy)
    return copies


def _files_in(folder: Path) -> set[str]:
    return {f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names}
