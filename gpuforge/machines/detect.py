"""Finds out what this machine has, from the driver's library and sysfs. It needs no toolkit."""

import json
import os
import platform
import re
import resource
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuforge.archs import CudaArch, GfxArch
from gpuforge.audit.report import Finding
from gpuforge.hardware import parse_version
from gpuforge.machines import DEFAULT_GLIBC, Machine
from gpuforge.selectors import native_platform

DRIVER_SECONDS = 8
_LOW_MEMLOCK = 64 << 20
# A pattern over PCI vendor, device and class.
_NVIDIA, _AMD = "10de .... 03", "1002 .... (03|12)"
_OTHERS = {
    "Intel XPU": "8086 .... (03|12)",
    "Ascend": "19e5 .... 12",
    "MetaX": "9999 .... (03|12)",
    "TPU": "1ae0 00(27|56|5e|62|63|6f) ",
}


@dataclass
class Detected:
    machine: Machine
    rdma: list[str] = field(default_factory=list)
    memlock: int | None = None  # bytes; None is no limit
    others: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def warn(self, rule: str, subject: str, message: str, fix: str) -> None:
        self.findings.append(Finding(rule, "warning", subject, message, fix))


def detect(sysfs: Path = Path("/sys")) -> Detected:
    nvidia, amd = _ask_nvidia(), _amd_gpus(sysfs)
    gpus = (*sorted({CudaArch(int(number)) for number in nvidia.get("gpus", ())}), *amd)
    glibc = parse_version(platform.libc_ver()[1]) or DEFAULT_GLIBC
    found = Detected(Machine(gpus, tuple(nvidia.get("driver", ())) or None, glibc, native_platform()))  # type: ignore[arg-type]

    folders = sysfs.glob("bus/pci/devices/*")
    devices = "\n".join(
        " ".join(_read(one / name)[2:] for name in ("vendor", "device", "class")) for one in folders
    )

    def on_bus(pattern: str) -> bool:
        return bool(re.search(f"(?m)^{pattern}", devices))

    if "error" in nvidia:
        found.warn(
            "driver",
            "libcuda.so.1",
            f"NVIDIA's driver does not work: {nvidia['error']}",
            "Run nvidia-smi. After an upgrade, reboot, so that library and kernel module match.",
        )
    elif on_bus(_NVIDIA) and not nvidia.get("gpus"):
        found.warn(
            "driver",
            "libcuda.so.1",
            "there is an NVIDIA GPU, but no driver offers it",
            "Install the driver, pass the GPU into the container, or check CUDA_VISIBLE_DEVICES.",
        )
    if on_bus(_AMD) and not amd:
        found.warn(
            "driver",
            "/dev/kfd",
            "there is an AMD GPU, but no compute driver offers it",
            "Load the amdgpu module.",
        )
    elif amd and not os.access(sysfs.with_name("dev") / "kfd", os.R_OK | os.W_OK):
        found.warn(
            "driver",
            "/dev/kfd",
            "this user cannot open it",
            "Join the render group, or pass it into the container.",
        )

    found.others = [name for name, pattern in _OTHERS.items() if on_bus(pattern)]
    found.others += ["Apple"] * (
        sys.platform == "darwin" or "apple," in _read(sysfs / "firmware/devicetree/base/compatible")
    )
    for name in found.others:
        found.warn(
            "accelerator",
            name,
            "no variant serves this accelerator",
            "Use a CPU build, or its vendor's packages.",
        )

    found.rdma = sorted(path.name for path in sysfs.glob("class/infiniband/*"))
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    found.memlock = None if limit == resource.RLIM_INFINITY else limit
    if found.rdma and found.memlock is not None and limit < _LOW_MEMLOCK:
        found.warn(
            "memlock",
            "ulimit -l",
            f"RDMA can register only {limit >> 10} KiB",
            "Put '* - memlock unlimited' in /etc/security/limits.conf; for Docker, --ulimit memlock=-1.",
        )
    return found


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:  # a container may hide devices that are not its own
        return ""


def _ask_nvidia() -> dict[str, Any]:
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("nvidia_probe.py"))]
    probe = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    try:
        output, _ = probe.communicate(timeout=DRIVER_SECONDS)
    except subprocess.TimeoutExpired:
        probe.kill()  # and no wait: a process that is stuck in a driver cannot die
        return {"error": f"it did not answer in {DRIVER_SECONDS} s"}
    if probe.returncode:
        return {"error": f"it crashed, with status {probe.returncode}"}
    return dict(json.loads(output.splitlines()[-1]))


def _amd_gpus(sysfs: Path) -> list[GfxArch]:
    """The kernel writes gfx90a as 90010, and a CPU as 0."""
    texts = map(_read, sysfs.glob("class/kfd/kfd/topology/nodes/*/properties"))
    numbers = {int(number) for text in texts for number in re.findall(r"(?m)^gfx_target_version (\d+)", text)}
    return [
        GfxArch(f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}")
        for number in sorted(numbers - {0})
    ]
