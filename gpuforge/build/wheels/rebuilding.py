"""Builds a package again for its wheel, where the conda package would not suit manylinux or pip's torch."""

import copy
import logging
import shutil
from dataclasses import replace
from pathlib import Path

from gpuforge.build.caches import Caches
from gpuforge.build.hooks import write_hook
from gpuforge.build.job_setup import check_scratch, folder_for, job_name, lock_folder, prepared_job
from gpuforge.build.logs import excerpt
from gpuforge.build.wheels.pip_torch import pip_torch
from gpuforge.conda.channel import Channel
from gpuforge.conda.package import Package
from gpuforge.errors import GpuforgeError
from gpuforge.facts import Artifact
from gpuforge.facts.archives import read_archive
from gpuforge.loader.manylinux import too_new_versions
from gpuforge.plan.builds import Build, Plan
from gpuforge.plan.external_inputs import outside_inputs, with_recorded_sdk
from gpuforge.plan.staleness import record_for
from gpuforge.plan.workspace import make_workspace
from gpuforge.util.digest import digest
from gpuforge.util.folders import remove_folder
from gpuforge.util.process import Children
from gpuforge.util.resources import free_memory

GLIBC = (2, 28)  # as in manylinux_2_28
_RELINK = Path(__file__).with_name("relink.sh")


class WheelFailure(GpuforgeError):
    """One build's wheel could not be made, or did not pass."""

    def __init__(self, build: Build, cause: str, log: Path | None = None) -> None:
        super().__init__(cause, "Fix that, and build again.")
        self.build, self.log = build, log


def too_new_library(artifact: Artifact) -> str | None:
    """Return a library, such as libstdc++, of which the package needs a newer one than manylinux has."""
    for binary in artifact.binaries:
        for version in too_new_versions(binary, GLIBC):
            return version.library.partition(".so")[0]
    return None


def wheel_input_hash(plan: Plan, build: Build, dist: Channel, root: Path | None = None) -> str:
    """Return a hash of the build's inputs and its conda package, which changes when its wheel is stale.

    With `root`, that copy of the project is hashed instead of the project.
    """
    record = record_for(plan, build, dist, root or plan.project.root)
    package = None if build.takes_pips_torch else dist.packages.get(build.output.path)
    recorded = package.build_record.outside if package and package.build_record else None
    outside = with_recorded_sdk(build, outside_inputs(build).digests, recorded)
    # The variants and outputs only say whose package it is, and are no reason to rebuild.
    record = replace(record, variants=[], outputs=[], outside=outside)
    return digest([record.dumps(), package and package.content])


def log_for(plan: Plan, build: Build) -> Path:
    """Create an empty log file for the build's wheel, over any earlier one, and return its path."""
    log = plan.project.scratch / "logs" / f"{build.output.label}.wheel.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_bytes(b"")
    return log


class Rebuilder:
    """Runs builds again with libstdc++ and libgcc linked in. The results are cached in the scratch space."""

    def __init__(self, plan: Plan, dist: Channel, caches: Caches, cores: int) -> None:
        self._plan, self._dist, self._caches, self._cores = plan, dist, caches, cores
        self._known = copy.copy(dist)  # it gains the builds that dist lacks, for others to be built against
        self._known.packages = dict(dist.packages)

    def package(self, build: Build, with_pips_torch: bool) -> Artifact:
        """Return the build's package for a wheel, and build it unless it is cached."""
        inputs = wheel_input_hash(self._plan, build, self._dist)
        # The name stays the same for a new version, and when the variant gains other builds.
        key = digest([build.variant_names, build.output.subdir, dict(build.output.variant)])
        folder = self._plan.project.scratch / "wheels" / f"{build.output.name}-{key[:8]}"
        folder = folder.with_name(f"{folder.name}-pip") if with_pips_torch else folder
        path = folder / digest([inputs, digest(_RELINK.read_bytes())]) / Path(build.output.path).name
        if not Package.read(path):
            remove_folder(folder)
            with lock_folder(folder_for(self._plan, build)):
                self._build(build, with_pips_torch, inputs, path)
        if build.output.path not in self._dist.packages and (package := Package.read(path)):
            self._known.packages[build.output.path] = package
        return read_archive(path)

    def _build(self, build: Build, with_pips_torch: bool, inputs: str, target: Path) -> None:
        """Run the build again, untested and with libstdc++ linked in, and move its package to `target`."""
        plan, log = self._plan, log_for(self._plan, build)
        check_scratch(plan)
        torch = pip_torch(build) if with_pips_torch else None
        work = "building %s against pip's torch" if torch else "linking %s again for manylinux"
        logging.getLogger(__name__).info(work, build.output.label)
        workspace = make_workspace(build, self._known, folder_for(plan, build))
        if wheel_input_hash(plan, build, self._dist, workspace.root) != inputs:
            raise WheelFailure(build, "its files have changed meanwhile")
        job = prepared_job(plan, build, workspace, self._caches, [torch.folder] if torch else [])
        for shim in torch.packages if torch else ():
            Channel(job.channel).add(shim)
        job = replace(
            job, is_tested=False, launcher=write_hook(workspace.folder / "relink", _RELINK, {}, job.launcher)
        )
        cores = max(1, self._caches.peaks(job_name(plan, build)).jobs_within(free_memory(), self._cores))
        with Children() as children:
            if not plan.builder_for(build).build(job, "{}", cores, log, children):
                raise WheelFailure(build, excerpt(log), log)
        target.parent.mkdir(parents=True)
        shutil.move(job.channel / build.output.path, target)
        remove_folder(workspace.folder)
