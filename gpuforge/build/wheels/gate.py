"""Audits a wheel before it enters an index, or a release."""

import zipfile
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from gpuforge.audit import Context, Provided
from gpuforge.audit.allowances import load_allowances
from gpuforge.audit.budgets import load_budgets
from gpuforge.audit.report import RULES, audit
from gpuforge.conda.contents import held_in
from gpuforge.facts import Artifact
from gpuforge.plan.builds import Build, Plan
from gpuforge.util import secrets
from gpuforge.util.text import first_few


def wheel_faults(
    plan: Plan, build: Build, wheel: Artifact, beside: Sequence[Artifact], provided: Collection[str]
) -> list[str]:
    """Return what is wrong with it. `provided` are the libraries that it may take from elsewhere."""
    settings = plan.project.settings
    budgets = load_budgets(settings)
    if own := [size for glob, size in budgets.items() if fnmatchcase(build.output.name, glob)]:
        budgets = {**budgets, "*": min(own)}  # the wheel may have another name than its package
    context = Context(
        lambda _: Provided(dict.fromkeys(provided, "")),
        build.declared_archs,
        must_have_code=build.gives_only_a_wheel and not build.output.staging,  # else its conda package has it
        neighbours=beside,
        budgets=budgets,
    )
    report = audit(wheel, context, load_allowances(settings, RULES) if settings.exists() else [])
    errors = [one for one in report.findings if one.severity == "error"]
    faults = [*wheel.errors, *(f"{one.rule}: {one.file}: {one.message}. {one.fix}" for one in errors)]
    if not wheel.errors and (leaks := _files_with_credentials(wheel)):
        faults.append(f"it holds a credential, in {first_few(leaks)}")
    return faults


def _files_with_credentials(wheel: Artifact) -> list[str]:
    needles = [secret.encode() for secret in secrets.known()]
    with zipfile.ZipFile(wheel.path) as archive:
        return [name for name in archive.namelist() if needles and held_in(archive.open(name), needles)]
