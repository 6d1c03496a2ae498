"""AMD's GPUs, and ROCm."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuforge.gpu.amd import archs, bundle, detection, hardware, run_rules, slimming, toolkit
from gpuforge.gpu.code import GpuCode
from gpuforge.gpu.hardware import Card, Table
from gpuforge.gpu.vendor import Driver, Vendor
from gpuforge.util.versions import Version


class Amd:
    name = "AMD"
    backend = archs.BACKEND
    folder = Path(__file__).parent

    tables: Sequence[Table[Any, Any]] = hardware.TABLES
    cards: Mapping[str, Card] = hardware.CARDS
    known_archs = staticmethod(archs.known_archs)

    spelt_out = staticmethod(archs.spelt_out)
    parse = staticmethod(archs.parse_gfx)
    for_cmake = staticmethod(archs.gfx_for_cmake)

    reader = replace(bundle.READER, slimmer=slimming.SLIMMER)
    summarise = staticmethod(bundle.summarise)
    describe = staticmethod(bundle.describe)

    holds = staticmethod(run_rules.holds)
    judge = staticmethod(run_rules.judge)

    driver: Driver | None = None  # the runtime is a conda package, and the kernel's driver serves any of them
    pci_pattern = detection.PCI_PATTERN
    list_command = "rocminfo"
    detect = staticmethod(detection.detect)

    patterns = toolkit.PATTERNS
    toolkit = toolkit.TOOLKIT

    def future_gap(self, code: GpuCode) -> tuple[str, str] | None:
        """Nothing that can be built today serves a later AMD GPU."""
        return None

    def is_opaque(self, file_name: str) -> bool:
        return False

    def newest_gcc(self, release: Version) -> int | None:
        return None


VENDOR: Vendor[archs.GfxArch] = Amd()
