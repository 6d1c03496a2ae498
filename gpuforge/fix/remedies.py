"""Chooses the remedies for a failed build: one function for each kind of cause, and for each audit rule."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from gpuforge.audit.report import Report
from gpuforge.build.results import Result
from gpuforge.fix import architectures, downloads, features, flags, missing_files, releases, submodules, unmet
from gpuforge.fix.causes import Cause, find_causes
from gpuforge.fix.failed_build import FailedBuild
from gpuforge.fix.remedy import Remedy
from gpuforge.plan.builds import Build, Plan
from gpuforge.recipes.rust import cargo_libraries
from gpuforge.util.finding import Finding

# The kinds are those of log_patterns.toml. Those of unmet.KINDS and submodules.KINDS share their remedies.
REMEDY_FOR_CAUSE: dict[str, Callable[[FailedBuild, Cause], Remedy]] = {
    **dict.fromkeys(missing_files.KINDS, missing_files.for_missing_file),
    "unlisted": missing_files.for_unlisted_file,
    **dict.fromkeys(flags.KINDS, flags.for_flag),
    "architectures": architectures.for_refused_architectures,
    "feature": features.for_absent_feature,
    "old-cmake": releases.for_old_cmake,
    "old-policy": releases.for_old_policy,
    "old-protobuf": releases.for_old_protobuf,
    "undeclared": releases.for_undeclared_name,
    "undefined": releases.for_undefined_function,
    "download": downloads.for_fetch_content,
    "network": downloads.for_network,
    "crate": downloads.for_missing_crate,
    "rust": downloads.for_failed_crate,
}
# Each function gets all the errors that its rule found.
_REMEDIES_FOR_RULE: dict[str, Callable[[FailedBuild, Report, Sequence[Finding]], Iterable[Remedy]]] = {
    "undeclared-library": missing_files.for_undeclared_libraries,
    "uninstallable": unmet.for_uninstallable,
    "runtime-too-old": releases.for_old_runtime,
    "arch-missing": architectures.for_missing_code,
}


def find_remedies(plan: Plan, build: Build, result: Result) -> list[Remedy]:
    """Return a remedy for each cause that a failed build's audit or log shows."""
    failed = FailedBuild(plan, build)
    if result.audit:
        remedies = _for_audit(failed, result.audit)
    else:
        remedies = _for_log(failed, result.log) if result.log else []
    return remedies + [remedy.follow_up for remedy in remedies if remedy.follow_up]


def _for_audit(failed: FailedBuild, report: Report) -> list[Remedy]:
    errors = [finding for finding in report.findings if finding.severity == "error"]
    remedies: list[Remedy] = []
    for rule, remedies_for in _REMEDIES_FOR_RULE.items():
        if findings := [finding for finding in errors if finding.rule == rule]:
            remedies += remedies_for(failed, report, findings)
    return remedies


def _for_log(failed: FailedBuild, log: Path) -> list[Remedy]:
    causes = _without_cargos_libraries(failed.project.root, find_causes(log))
    if any(cause.kind == "architectures" for cause in causes):  # the variant's other GPUs may need a feature
        causes = [cause for cause in causes if cause.kind != "feature"]
    if any(cause.kind in ("header", "library") and not cause.in_test for cause in causes):
        causes += missing_files.others_missing(failed, causes)
    remedies = [
        REMEDY_FOR_CAUSE[cause.kind](failed, cause) for cause in causes if cause.kind in REMEDY_FOR_CAUSE
    ]
    if any(cause.kind in unmet.KINDS for cause in causes):
        remedies += unmet.for_unsolvable(failed, [cause.name for cause in causes if cause.kind == "spec"])
    if not any(remedy.edit for remedy in remedies):
        remedies += submodules.for_submodules(failed.project.root, causes, log)
    return remedies


def _without_cargos_libraries(root: Path, causes: list[Cause]) -> list[Cause]:
    """Return the causes, less the libraries that are missing only because cargo failed to build them."""
    if not any(cause.kind in ("crate", "rust") for cause in causes):
        return causes
    libraries = cargo_libraries(root)
    return [cause for cause in causes if cause.kind != "library" or cause.name not in libraries]
