"""Holds the model's diagnosis against what the environment really does."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpuforge.doctor.results import Diagnosis, InstalledPackage, PackageRun
from gpuforge.doctor.running.blame import ABOUT_THE_GPU, OF_KERNELS, OF_THE_DRIVER, OF_UNUSED_GPU, Tracer
from gpuforge.doctor.running.jobs import Job, choose_jobs, run_jobs
from gpuforge.doctor.running.observation import Interpreter, ProcessReport
from gpuforge.doctor.running.operations import VARIABLES
from gpuforge.doctor.running.outcomes import outcome
from gpuforge.facts import Artifact
from gpuforge.facts.environments import importable_packages
from gpuforge.gpu.alternatives import library_group
from gpuforge.gpu.verdict import KINDS, Verdict
from gpuforge.loader.packages import Packages
from gpuforge.machines import Machine
from gpuforge.util.finding import Finding
from gpuforge.verdicts.packages import judge

# These say that a file cannot be loaded, so a process that has loaded it refutes them.
_OF_LOADING = (
    "missing-library", "unreachable-library", "missing-symbol", "torch-mismatch", "runtime-version",
    "executable-stack", "page-size",
)  # fmt: skip
_ELSEWHERE = (
    "The packages were imported on this machine, and no GPU was tried, since --gpu describes another."
)


def try_environment(model: Diagnosis, prefix: Path, machine: Machine, seconds: float) -> Diagnosis:
    """Import the environment's GPU packages, use the GPU, and return the diagnosis corrected by that."""
    is_elsewhere = model.machine.is_described
    packages = Packages(importable_packages(prefix))
    jobs = choose_jobs(packages, {package.label for package in model.packages})
    if is_elsewhere:
        jobs = [replace(job, operation=None) for job in jobs]
    symbols = [(_path(prefix, finding), finding.symbol) for finding in model.findings if finding.symbol]
    observations = run_jobs(jobs, Interpreter(prefix, seconds, VARIABLES, symbols), packages)
    if stillborn := next((seen for seen in observations.values() if not seen.started), None):
        return replace(model, findings=(*model.findings, _no_python(stillborn)), was_run=True)

    tracer = Tracer(prefix, packages, model.findings)
    lacks_gpu = is_elsewhere or not (machine.gpus or tracer.of_driver())
    runs, observed = [], []
    for job, seen in observations.items():
        run, finding = outcome(job, seen, machine, tracer)
        if (
            finding
            and run.outcome == "failed"
            and _is_excused(job, observations, packages, tracer, lacks_gpu)
        ):
            run, finding = replace(run, outcome="undecided"), replace(finding, severity="warning")
        elif finding and (framework := _works_without(job, observations, packages, tracer)):
            fix = (
                f"None is needed unless you use {job.module}: it came with {framework.label}, which imports."
            )
            run = replace(run, outcome="undecided")
            finding = replace(finding, severity="warning", fix=fix, remedies=())
        runs.append(run)
        observed += [finding] if finding else []
    on_gpu = [job for job, run in zip(observations, runs, strict=True) if run.outcome == "gpu"]
    standing = [
        finding
        for finding in model.findings
        if is_elsewhere or not _is_refuted(finding, prefix, observations, on_gpu, tracer)
    ]
    findings = _joined(standing, observed, tracer)
    verdicts = _verdicts(model, findings, runs, packages.artifacts, machine)
    warnings = (*model.warnings, _ELSEWHERE) if is_elsewhere else model.warnings
    return replace(
        model, packages=verdicts, findings=findings, warnings=warnings, was_run=True, runs=tuple(runs)
    )


def _no_python(seen: ProcessReport) -> Finding:
    last_words = seen.output.strip().rpartition("\n")[2]
    fix = "Check PYTHONHOME and the environment's activation scripts, or make a new environment."
    return Finding("no-python", "error", "bin/python", f"it does not start: {last_words or seen.ending}", fix)


def _is_excused(
    job: Job, observations: Mapping[Job, ProcessReport], packages: Packages, tracer: Tracer, lacks_gpu: bool
) -> bool:
    """Return whether a failed import leaves it open that the environment is sound."""
    seen = observations[job]
    blame = tracer.blame(seen, job.package)
    is_open = blame.is_guess or blame.is_undeclared
    texts = [error.text for error in seen.errors if is_open and not error.name]
    if blame.foreseen and blame.foreseen.library:
        texts.append(blame.foreseen.library)
    if lacks_gpu and any(map(ABOUT_THE_GPU.search, texts)):
        return True  # as on a login node, whose environments are for other machines
    # Some packages are installed for a part of them, and their top module needs more than they ask for.
    users = [other for other in observations if job.package in packages.directly_required_by(other.package)]
    is_used = bool(users) and all(observations[user].imported for user in users)
    return is_used and not job.is_framework and blame.is_undeclared


def _works_without(
    job: Job, observations: Mapping[Job, ProcessReport], packages: Packages, tracer: Tracer
) -> Artifact | None:
    """Return the framework that brought in a package whose lone import raises, if the framework imports.

    An exception with a known cause, such as a lost file or a wrong version, would strike the framework later.
    """
    seen = observations[job]
    if job.is_framework or not seen.errors or not tracer.blame(seen, job.package).is_guess:
        return None
    users = [other for other in observations if job.package in packages.with_requirements([other.package])]
    frameworks = (user.package for user in users if user.is_framework and observations[user].imported)
    return next(frameworks, None)


def _path(prefix: Path, finding: Finding) -> str:
    return os.path.realpath(prefix / finding.file)


def _is_refuted(
    finding: Finding,
    prefix: Path,
    observations: Mapping[Job, ProcessReport],
    on_gpu: Sequence[Job],
    tracer: Tracer,
) -> bool:
    """Return whether a process has done the very thing that the finding says cannot be done."""
    if finding.rule in (*OF_KERNELS, *OF_UNUSED_GPU):
        for job in on_gpu:
            loaded = {job.package, *map(tracer.owner, observations[job].mapped)}
            if any(part.label == finding.package and part in loaded for part in tracer.parts(job.package)):
                return True
        return False
    if finding.rule in OF_THE_DRIVER:
        return bool(on_gpu) and all(job in on_gpu for job in observations if job.operation)
    if finding.rule == "no-build":  # the package has found a way to one of its builds
        group = library_group(_path(prefix, finding))
        return any(
            seen.imported and group in map(library_group, seen.mapped) for seen in observations.values()
        )
    if finding.rule not in _OF_LOADING or finding.severity != "error":
        return False
    path = _path(prefix, finding)
    # Another package may have prepared the way, so only the import of the file's own package counts.
    own = [seen for job, seen in observations.items() if job.package.label == finding.package]
    for seen in own or observations.values():
        if seen.imported and path in seen.mapped:
            if finding.symbol:
                return f"{path} {finding.symbol}" in seen.bound
            # A file loads without a library that it opens by name.
            return not finding.library or any(f"/{finding.library}." in f"{file}." for file in seen.mapped)
    return False


def _joined(standing: Sequence[Finding], observed: Sequence[Finding], tracer: Tracer) -> tuple[Finding, ...]:
    """Return all findings. One of the model's that explains a failure is an error, with the same cause."""
    causes = (finding.cause for finding in observed if finding.cause and finding.severity == "error")
    fatal = {cause.key: cause for cause in causes}
    keys = [tracer.cause_of(finding).key for finding in standing]
    findings = [
        replace(finding, severity="error", cause=fatal[key]) if key in fatal else finding
        for finding, key in zip(standing, keys, strict=True)
    ]
    for finding in observed:
        if finding.severity == "error" or tracer.cause_of(finding).key not in keys:
            findings.append(finding)
    return tuple(sorted(findings, key=lambda finding: finding.severity))


def _verdicts(
    model: Diagnosis,
    findings: Sequence[Finding],
    runs: Sequence[PackageRun],
    artifacts: Sequence[Artifact],
    machine: Machine,
) -> tuple[InstalledPackage, ...]:
    """Return the packages' verdicts after the run, the worst first."""
    before = {package.label: package for package in model.packages}
    failures = {run.package: run.detail for run in runs if run.outcome == "failed"}
    errors = {finding.package: finding.message for finding in findings[::-1] if finding.severity == "error"}
    had_errors = {finding.package for finding in model.findings if finding.severity == "error"}
    after = []
    for artifact in artifacts:
        label, package = artifact.label, before.get(artifact.label)
        if label in errors and (label in failures or label not in had_errors):
            verdict = Verdict("fails", f"{label}: {failures.get(label, errors[label])}")
        elif package and package.verdict == "fails" and label in had_errors and label not in errors:
            verdict = judge([artifact], machine, every_gpu=False, beside=artifacts)
            if verdict.kind == "fails":  # one operation shows nothing of the other kernels
                verdict = Verdict("unknown", f"{verdict.reason}, yet an operation ran on the GPU")
        else:
            after += [package] if package else []
            continue
        if verdict.kind != "cpu":
            after.append(
                InstalledPackage(
                    artifact.name, artifact.version, artifact.kind, label, verdict.kind, verdict.reason
                )
            )
    ranks: dict[str, int] = {kind: rank for rank, kind in enumerate(KINDS)}
    return tuple(sorted(after, key=lambda package: -ranks[package.verdict]))
