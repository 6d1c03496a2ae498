"""Blames torch, and not each extension, where several extensions were built for another torch."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from gpuforge.conda.specs import spec_name
from gpuforge.conda.version_ranges import VersionRange
from gpuforge.facts import Artifact
from gpuforge.loader.packages import TORCH, install, rebuild
from gpuforge.util.finding import Cause, Finding, Remedy
from gpuforge.util.text import first_few


def blaming_torch(findings: Sequence[Finding], artifacts: Sequence[Artifact]) -> list[Finding]:
    """Return the findings, with one cause and one fix for the extensions that one other torch may suit."""
    errors = [found for found in findings if (found.rule, found.severity) == ("torch-mismatch", "error")]
    extensions = list(dict.fromkeys(error.package for error in errors if error.package))
    torch = next((artifact for name in TORCH for artifact in artifacts if artifact.name == name), None)
    if len(extensions) < 2 or torch is None:
        return list(findings)
    asked_for = (spec for error in errors for remedy in error.remedies for spec in remedy.install)
    specs = tuple(dict.fromkeys(spec for spec in asked_for if spec_name(spec) in TORCH))
    wanted = VersionRange(specs, pip=torch.kind == "wheel")
    if not wanted.overlaps(wanted):
        return list(findings)  # no torch suits them all, so each is a fault of its own
    names = first_few(extensions)
    cause = Cause("torch-mismatch", f"{torch.label} is not the torch that {names} were built for")
    advice = f"Install the torch that they were built for, or a build of each for {torch.label}."
    owners = [old for old in artifacts if old.label in extensions]
    if all(old.kind == "wheel" and old.version for old in owners):
        advice += f" `{shlex.join(rebuild(owners))}` finds or builds those."
    other_torch = Remedy(install=specs) if specs else Remedy(other_release=torch.name)
    fix = f"Run `{install(torch, *specs)}`." if specs else advice
    others = [f"{old.name}!={old.version.partition('+')[0]}" for old in owners]
    remedies = (other_torch, Remedy(install=tuple(others)), Remedy(advice=advice))
    return [
        replace(finding, cause=cause, fix=fix, remedies=remedies) if finding in errors else finding
        for finding in findings
    ]
