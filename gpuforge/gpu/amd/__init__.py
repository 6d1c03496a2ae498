"""AMD's GPUs, and ROCm."""

from dataclasses import replace
from pathlib import Path

from gpuforge.gpu.amd import archs, bundle, detection, hardware, run_rules, sdk, slimming, toolkit
from gpuforge.gpu.vendor import Vendor


class Amd(Vendor[archs.GfxArch]):
    name = "AMD"
    backend = archs.BACKEND
    folder = Path(__file__).parent

    tables = hardware.TABLES
    cards = hardware.CARDS
    known_archs = staticmethod(archs.known_archs)

    spelt_out = staticmethod(archs.spelt_out)
    parse = staticmethod(archs.parse_gfx)
    oldest = staticmethod(archs.oldest)
    from_oldest = staticmethod(archs.from_oldest)

    reader = replace(bundle.READER, slimmer=slimming.SLIMMER)
    summarise = staticmethod(bundle.summarise)
    describe = staticmethod(bundle.describe)

    holds = staticmethod(run_rules.holds)
    judge = staticmethod(run_rules.judge)

    pci_pattern = detection.PCI_PATTERN
    list_command = "rocminfo"
    detect = staticmethod(detection.detect)

    read_sdk = staticmethod(sdk.read_sdk)
    find_sdks = staticmethod(sdk.find_sdks)
    patterns = toolkit.PATTERNS
    toolkit = toolkit.TOOLKIT


VENDOR = Amd()
