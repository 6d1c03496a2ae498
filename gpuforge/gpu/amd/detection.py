"""Finds this machine's AMD GPUs, in the kernel's topology."""

import os
import re
from pathlib import Path

from gpuforge.gpu.amd.archs import GfxArch
from gpuforge.gpu.vendor import Detection
from gpuforge.util.finding import Finding
from gpuforge.util.sysfs import has_pci_device, read_attribute

PCI_PATTERN = "1002 .... (03|12)"


def detect(sysfs: Path) -> Detection:
    gpus = _gpus(sysfs)
    findings = []
    if not gpus and has_pci_device(sysfs, PCI_PATTERN):
        message = "there is an AMD GPU, but no compute driver offers it"
        findings.append(Finding("driver", "warning", "/dev/kfd", message, "Load the amdgpu module."))
    elif gpus and not os.access(sysfs.with_name("dev") / "kfd", os.R_OK | os.W_OK):
        fix = "Join the render group, or pass it into the container."
        findings.append(Finding("driver", "warning", "/dev/kfd", "this user cannot open it", fix))
    return Detection(gpus, None, findings)


def _gpus(sysfs: Path) -> list[GfxArch]:
    """Return the GPUs in the kernel's topology, which writes gfx90a as 90010 and a CPU as 0."""
    numbers: set[int] = set()
    for path in sysfs.glob("class/kfd/kfd/topology/nodes/*/properties"):
        numbers.update(map(int, re.findall(r"(?m)^gfx_target_version (\d+)", read_attribute(path))))
    return [
        GfxArch(f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}")
        for number in sorted(numbers - {0})
    ]
