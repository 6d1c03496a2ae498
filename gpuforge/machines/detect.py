"""Finds out what this machine has. It needs no toolkit."""

import platform
import resource
from dataclasses import dataclass, field
from pathlib import Path

from gpuforge.gpu.registry import vendors
from gpuforge.gpu.unserved import unserved_accelerators
from gpuforge.machines import DEFAULT_GLIBC, Machine
from gpuforge.util.finding import Finding
from gpuforge.util.platforms import native_platform
from gpuforge.util.versions import parse_version

_LOW_MEMLOCK = 64 << 20


@dataclass
class Detected:
    """A machine, with what else `doctor` reports about it."""

    machine: Machine
    rdma: list[str] = field(default_factory=list)
    memlock: int | None = None  # bytes; None is no limit
    others: list[str] = field(default_factory=list)  # accelerators that no vendor serves
    findings: list[Finding] = field(default_factory=list)
    is_this_machine: bool = False  # and not one that was described

    def warn(self, rule: str, subject: str, message: str, fix: str) -> None:
        self.findings.append(Finding(rule, "warning", subject, message, fix))


def detect(sysfs: Path = Path("/sys")) -> Detected:
    """Return this machine's GPUs, driver, glibc and RDMA devices, with warnings about them."""
    detections = [vendor.detect(sysfs) for vendor in vendors()]
    machine = Machine(
        gpus=tuple(gpu for detection in detections for gpu in detection.gpus),
        driver=next((detection.driver for detection in detections if detection.driver), None),
        glibc=parse_version(platform.libc_ver()[1]) or DEFAULT_GLIBC,
        platform=native_platform(),
    )
    detected = Detected(machine, others=unserved_accelerators(sysfs), is_this_machine=True)
    for detection in detections:
        detected.findings += detection.findings
    for name in detected.others:
        fix = "Use a CPU build, or its vendor's packages."
        detected.warn("accelerator", name, "no variant serves this accelerator", fix)

    detected.rdma = sorted(path.name for path in sysfs.glob("class/infiniband/*"))
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    detected.memlock = None if limit == resource.RLIM_INFINITY else limit
    if detected.rdma and detected.memlock is not None and limit < _LOW_MEMLOCK:
        fix = "Put '* - memlock unlimited' in /etc/security/limits.conf; for Docker, --ulimit memlock=-1."
        detected.warn("memlock", "ulimit -l", f"RDMA can register only {limit >> 10} KiB", fix)
    return detected
