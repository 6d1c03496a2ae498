"""What `doctor` gives a program or the command line."""

from dataclasses import dataclass
from pathlib import Path

from gpuforge.util.finding import Finding


@dataclass(frozen=True)
class MachineFacts:
    """What a machine has. One that was described, and not detected, has none of the last three."""

    summary: str
    gpus: tuple[str, ...]
    driver: str | None
    glibc: str
    platform: str
    rdma: tuple[str, ...]
    memlock: int | None  # bytes; None is no limit
    others: tuple[str, ...]  # accelerators that no variant serves


@dataclass(frozen=True)
class InstalledPackage:
    """An installed package that holds GPU code, or cannot load."""

    name: str
    version: str
    kind: str  # conda or wheel
    label: str
    verdict: str
    reason: str


@dataclass(frozen=True)
class Diagnosis:
    """The result of `doctor`."""

    machine: MachineFacts
    environment: Path | None  # the one that was examined
    packages: tuple[InstalledPackage, ...]  # the worst first
    findings: tuple[Finding, ...]
    install: str | None  # the command for the package that was asked about
    warnings: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        has_error = any(finding.severity == "error" for finding in self.findings)
        return not has_error and all(package.verdict != "fails" for package in self.packages)
