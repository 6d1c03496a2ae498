"""Brings what the model of the loader finds into a verdict."""

from collections.abc import Sequence

from gpuforge.facts import Artifact
from gpuforge.gpu.verdict import Verdict
from gpuforge.loader.system import System
from gpuforge.machines import Machine
from gpuforge.util.finding import Finding
from gpuforge.util.platforms import processor


def described_system(machine: Machine) -> System:
    """Return what the loader may count on in a machine that is only described."""
    return System(processor(machine.platform), machine.glibc)


def with_load_errors(verdict: Verdict, artifact: Artifact, findings: Sequence[Finding]) -> Verdict:
    """Return `fails` if the package cannot load, and otherwise the verdict on its GPU code."""
    error = next((finding for finding in findings if finding.severity == "error"), None)
    if error is None or verdict.kind == "fails":
        return verdict
    return Verdict("fails", f"{artifact.label}: {error.file.rpartition('/')[2]}: {error.message}")
