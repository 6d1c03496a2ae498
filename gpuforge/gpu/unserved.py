"""Notices accelerators that no vendor's folder serves."""

import sys
from pathlib import Path

from gpuforge.gpu.registry import vendors
from gpuforge.util.sysfs import has_pci_device, read_attribute

_PCI_PATTERNS = {
    "Ascend": "19e5 .... 12",
    "MetaX": "9999 .... (03|12)",
    "TPU": "1ae0 00(27|56|5e|62|63|6f) ",
}


def unserved_accelerators(sysfs: Path) -> list[str]:
    served = {vendor.pci_pattern.split()[0] for vendor in vendors()}
    names = [
        name
        for name, pattern in _PCI_PATTERNS.items()
        if pattern.split()[0] not in served and has_pci_device(sysfs, pattern)
    ]
    if sys.platform == "darwin" or "apple," in read_attribute(sysfs / "firmware/devicetree/base/compatible"):
        names.append("Apple")
    return names
