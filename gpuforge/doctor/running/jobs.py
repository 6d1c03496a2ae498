"""Chooses what to import and run in an environment, and runs it."""

import logging
import mmap
import os
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from gpuforge.doctor.running.observation import Interpreter, ProcessReport
from gpuforge.doctor.running.operations import DRIVER_LIBRARIES, OPERATIONS, Operation
from gpuforge.facts import Artifact
from gpuforge.facts.modules import sources_that_open_libraries, top_level_names
from gpuforge.loader.packages import Packages, holds_only_vendor_libraries

_MOST_AT_ONCE = 4  # each process may take half a gigabyte of the GPU


@dataclass(frozen=True, eq=False)
class Job:
    """What one process does for a package."""

    package: Artifact
    module: str
    first: tuple[str, ...] = ()  # the modules that must be imported before it
    operation: Operation | None = None

    @property
    def is_framework(self) -> bool:
        """Whether the module is a framework's, even if it is only imported, as for a described machine."""
        return self.module in OPERATIONS


def choose_jobs(packages: Packages, judged: Collection[str]) -> list[Job]:
    """Return a job for each framework, each package with a label in `judged`, and each that requires one.

    A package that opens the GPU's driver gets one too, though it holds no GPU code.
    """
    names = {artifact: top_level_names(artifact) for artifact in packages.artifacts}
    frameworks = {
        artifact: module
        for artifact in packages.artifacts
        for module in names[artifact][:1]
        if module in OPERATIONS
    }
    jobs = [Job(artifact, module, (), OPERATIONS[module]) for artifact, module in frameworks.items()]
    core = {*frameworks, *(artifact for artifact in packages.artifacts if artifact.label in judged)}
    for artifact in packages.artifacts:
        module = names[artifact][0] if names[artifact] else ""
        # A module deep in shared folders is a part of another package, and may go by another name.
        if not module or module.count(".") > 1 or holds_only_vendor_libraries(artifact):
            continue
        if any(job.module == module for job in jobs):
            continue
        # Libraries of models often leave the choice of a framework to an extra.
        may_use = any(other in frameworks for spec in artifact.depends for other in packages.named(spec))
        is_wanted = (
            artifact in core or may_use or not core.isdisjoint(packages.directly_required_by(artifact))
        )
        if is_wanted or _opens_the_driver(artifact):
            # An extension has no run path to torch, and its users import torch first.
            is_extension = any(binary.torch_abi for binary in artifact.binaries)
            first = ("torch",) if is_extension and "torch" in frameworks.values() else ()
            jobs.append(Job(artifact, module, first))
    return jobs


def _opens_the_driver(artifact: Artifact) -> bool:
    """Return whether one of the package's compiled modules, or its ctypes code, names a driver's library."""
    for binary in artifact.binaries:
        if binary.dynamic and binary.dynamic.is_python_module:
            with (
                Path(artifact.environment or "", binary.path).open("rb") as stream,
                mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
            ):
                if any(content.find(name) >= 0 for name in DRIVER_LIBRARIES):
                    return True
    sources = sources_that_open_libraries(artifact)
    return any(name in source for source in sources for name in DRIVER_LIBRARIES)


def run_jobs(jobs: Sequence[Job], python: Interpreter, packages: Packages) -> dict[Job, ProcessReport]:
    """Run the frameworks, and then the other jobs, less those that need a framework whose import hangs."""

    def observe(job: Job) -> ProcessReport:
        return python.observe([*job.first, job.module], job.operation.code if job.operation else "")

    if len(jobs) > _MOST_AT_ONCE:  # these can take minutes
        logging.getLogger(__name__).info("trying %d packages, each in a process of its own", len(jobs))
    pool = ThreadPoolExecutor(min(_MOST_AT_ONCE, len(os.sched_getaffinity(0))))
    try:
        frameworks = [job for job in jobs if job.operation]
        seen = dict(zip(frameworks, pool.map(observe, frameworks), strict=True))
        hanging = {job.package for job in seen if seen[job].timed_out and not seen[job].imported}
        others = [
            job
            for job in jobs
            if job not in frameworks and hanging.isdisjoint(packages.required_by(job.package))
        ]
        return seen | dict(zip(others, pool.map(observe, others), strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        python.stop()  # after Ctrl-C, some are still running
