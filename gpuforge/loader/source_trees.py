"""Fits a finding's fix to a package that Python imports from its source tree."""

import shlex
from dataclasses import replace

from gpuforge.facts import Artifact
from gpuforge.loader import packages
from gpuforge.util.finding import Finding, Remedy


def with_rebuild(finding: Finding, artifact: Artifact) -> Finding:
    """Return the finding with the advice to build again, if its fix would install a release instead."""
    name = artifact.name
    kept = tuple(
        remedy for remedy in finding.remedies if name not in (*remedy.reinstall, remedy.other_release)
    )
    reinstalls = (f"{name}=={artifact.version.partition('+')[0]}", "`gpuforge install ")
    if kept == finding.remedies and not any(way in finding.fix for way in reinstalls):
        return finding
    advice = f"Delete the build folder of {name} in {artifact.project}, and build it again"
    if artifact.version:  # it has a record, so an installer put it there
        advice += f" with `{shlex.join(packages.rebuild([artifact]))}`"
    return replace(finding, fix=f"{advice}.", remedies=(Remedy(advice=f"{advice}."), *kept))
