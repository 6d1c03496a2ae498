"""Intel's GPUs, and SYCL. None of this has met an Intel GPU."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuforge.gpu.code import GpuBinary, GpuCode
from gpuforge.gpu.hardware import Card, Table
from gpuforge.gpu.intel import archs, images, toolkit
from gpuforge.gpu.intel.archs import SPIRV, XpuArch
from gpuforge.gpu.vendor import Detection, Driver, Vendor
from gpuforge.gpu.verdict import Verdict
from gpuforge.util.sysfs import has_pci_device
from gpuforge.util.versions import Version


class Intel:
    name = "Intel"
    backend = archs.BACKEND
    folder = Path(__file__).parent

    tables: Sequence[Table[Any, Any]] = (archs.ARCHITECTURES, archs.CARDS)
    cards: Mapping[str, Card] = archs.CARDS

    spelt_out = staticmethod(archs.spelt_out)
    parse = staticmethod(archs.parse)
    for_cmake = staticmethod(archs.for_cmake)
    reader = images.READER

    driver: Driver | None = None
    pci_pattern = "8086 .... (03|12)"
    list_command = "sycl-ls"

    patterns = toolkit.PATTERNS
    toolkit = toolkit.TOOLKIT

    def known_archs(self) -> list[str]:
        return list(archs.ARCHITECTURES)

    def summarise(self, code: GpuCode) -> str:
        return " ".join(map(str, code.of(self.backend)))

    def describe(self, code: GpuCode) -> Mapping[str, object]:
        return {"sycl": tuple(map(str, code.of(self.backend)))}

    def holds(self, code: GpuCode, arch: XpuArch) -> bool:
        return arch in code.other

    def judge(self, library: GpuBinary, gpu: XpuArch, driver: Version | None) -> Verdict | None:
        if SPIRV in library.code.other:
            return Verdict("ptx", f"has SPIR-V, which the driver compiles for {gpu} at first use")
        return None

    def future_gap(self, code: GpuCode) -> tuple[str, str] | None:
        return None

    def is_opaque(self, file_name: str) -> bool:
        return False

    def detect(self, sysfs: Path) -> Detection:
        listed = {name: devices for name, devices in archs.ARCHITECTURES.items() if devices}
        return Detection(
            [XpuArch(name) for name in listed if has_pci_device(sysfs, f"8086 ({listed[name]}) ")]
        )

    def newest_gcc(self, release: Version) -> int | None:
        return None


VENDOR: Vendor[XpuArch] = Intel()
