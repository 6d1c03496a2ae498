"""Turns what a process did into a record of the run, and into a finding if it went wrong."""

import os
import re
from dataclasses import replace

from gpuforge.doctor.results import PackageRun
from gpuforge.doctor.running.blame import ABOUT_THE_GPU, OF_UNUSED_GPU, Blame, Tracer
from gpuforge.doctor.running.jobs import Job
from gpuforge.doctor.running.observation import ProcessReport
from gpuforge.doctor.running.operations import Operation
from gpuforge.machines import Machine
from gpuforge.util.finding import Cause, Finding, Remedy, Severity

_LONGEST_MESSAGE = 300
_BUSY = re.compile(r"(?i)out of memory|out_of_memory|ALLOC_FAILED|RESOURCE_EXHAUSTED|busy or unavailable")


def outcome(
    job: Job, seen: ProcessReport, machine: Machine, tracer: Tracer
) -> tuple[PackageRun, Finding | None]:
    """Return the record of a job, and the finding about it, if there is one."""
    run = PackageRun(job.package.label, job.module, "imported")
    if not seen.imported:
        return _failure(job, seen, tracer, f"import {job.module}")
    if not job.operation:
        return run, None
    gpus = " and ".join(str(gpu) for gpu in machine.gpus if gpu.backend in job.operation.backends)
    if not gpus and tracer.of_driver() and not seen.cpu_build:
        gpus = "a GPU that it cannot reach"
    if seen.device not in ("", "cpu"):
        if seen.result == job.operation.expected:
            return replace(run, outcome="gpu"), None
        message = f"an operation on the GPU gives {seen.result}, and not {job.operation.expected}"
        cause = Cause(f"wrong-result:{job.module}", f"{job.package.label} computes wrong results")
        blame = Blame(cause, "Try another GPU, and another build.", (Remedy(framework=job.module),))
        return replace(run, outcome="failed", detail=message), _finding("wrong-result", job, message, blame)
    if not gpus and (seen.device or any(ABOUT_THE_GPU.search(error.text) for error in seen.errors)):
        return replace(run, outcome="cpu" if seen.device else "imported"), None
    if seen.device:
        message = f"an operation runs on the CPU, beside {gpus}"
        blame, severity = _of_fallback(job, job.operation, seen, tracer)
        finding = _finding("cpu-fallback", job, message, blame, severity)
        return replace(run, outcome="cpu", detail=message), finding
    return _failure(job, seen, tracer, f"an operation of {job.module}")


def _failure(job: Job, seen: ProcessReport, tracer: Tracer, action: str) -> tuple[PackageRun, Finding]:
    """Return the record and the finding of a job that raised an exception, crashed or hung."""
    if seen.errors:
        error = seen.errors[0]
        ending, frames = f"raises {error.kind}: {_shortened(error.text)}".removesuffix(": "), error.frames
    else:
        last_words = "" if seen.timed_out else _shortened(seen.output.strip().rpartition("\n")[2])
        ending, frames = seen.ending + (f", after printing: {last_words}" if last_words else ""), seen.stack
    blame = tracer.blame(seen, job.package)
    if not seen.errors and blame.file and not blame.foreseen:
        line = next((f":{line}" for path, line in frames if path == blame.file and line), "")
        ending = ending.replace(
            seen.ending, f"{seen.ending} in {blame.file.rpartition('-packages/')[2]}{line}", 1
        )
    message = f"{action} {ending}"
    stack = tuple(f"{path}:{line}" if line else path for path, line in frames if path.startswith("/"))
    run = PackageRun(job.package.label, job.module, "failed", message, stack[::-1])
    if _BUSY.search(ending) and (seen.imported or ABOUT_THE_GPU.search(ending)):
        fix = "Try again when the GPU is free, or choose another with CUDA_VISIBLE_DEVICES."
        busy = Blame(Cause("gpu-busy", "the GPU is in use"), fix)
        return replace(run, outcome="undecided"), _finding("gpu-busy", job, message, busy, "warning")
    if seen.imported and blame.is_guess and not seen.timed_out:
        fix = f"Install a build of {job.module} for this GPU and driver."
        blame = replace(blame, fix=fix, remedies=(Remedy(framework=job.module), *blame.remedies))
    rule = "hangs" if seen.timed_out else "operation-fails" if seen.imported else "import-fails"
    if not seen.finished and not seen.timed_out:
        rule = "crashes"
    return run, _finding(rule, job, message, blame)


def _of_fallback(
    job: Job, operation: Operation, seen: ProcessReport, tracer: Tracer
) -> tuple[Blame, Severity]:
    """Return why a framework used the CPU. That is only a warning if its build was never meant for more."""
    label = job.package.label
    for switch in operation.switches:
        if os.environ.get(switch, "").startswith("cpu"):
            cause = Cause(switch, f"{switch} keeps {label} off the GPU")
            return Blame(cause, f"Run `unset {switch}`.", (Remedy(shell=f"unset {switch}"),)), "error"
    if blame := tracer.of_unused_gpu(seen, job.package):
        model = blame.foreseen  # it knows whether a framework only came along with another
        return blame, model.severity if model and model.rule in OF_UNUSED_GPU else "error"
    summary = f"{label} is a build for the CPU" if seen.cpu_build else f"{label} does not use the GPU"
    fix = f"Install a build of {job.module} for this GPU."
    blame = Blame(Cause(f"cpu-fallback:{job.module}", summary), fix, (Remedy(framework=job.module),))
    return blame, "warning" if seen.cpu_build else "error"


def _finding(rule: str, job: Job, message: str, blame: Blame, severity: Severity = "error") -> Finding:
    label = job.package.label
    finding = Finding(rule, severity, label, message, blame.fix, package=label)
    if model := blame.foreseen:
        finding = replace(finding, library=model.library, symbol=model.symbol, command=model.command)
    return replace(finding, cause=blame.cause, remedies=blame.remedies)


def _shortened(text: str) -> str:
    """Return the text as one line of limited length."""
    line = re.sub(r"/\S*-packages/", "", " ".join(text.split()))
    return line if len(line) <= _LONGEST_MESSAGE else f"{line[:_LONGEST_MESSAGE]}…"
