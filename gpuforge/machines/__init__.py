"""A machine as a value, so that all that is said about it can be worked out on any other."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

from gpuforge import archs, hardware
from gpuforge.archs import CudaArch, GfxArch
from gpuforge.errors import BadInput
from gpuforge.hardware import Version, show
from gpuforge.selectors import check_platform

Gpu = CudaArch | GfxArch
DEFAULT_GLIBC = (2, 28)


@dataclass(frozen=True)
class Machine:
    gpus: tuple[Gpu, ...] = ()  # one of each kind
    driver: Version | None = None  # the CUDA version of NVIDIA's
    glibc: Version = DEFAULT_GLIBC
    platform: str = "linux-64"

    def __str__(self) -> str:
        arm = "" if self.platform == Machine.platform else f", {self.platform}"
        driver = f", driver {show(self.driver)}" if self.driver else ""
        return f"{' and '.join(map(str, self.gpus)) or 'no GPU'}{driver}, glibc {show(self.glibc)}{arm}"

    @property
    def virtual_packages(self) -> dict[str, str]:
        cuda = {"__cuda": show(self.driver)} if self.driver else {}
        return {"__unix": "0", "__linux": "5.14", "__glibc": show(self.glibc), **cuda}


def describe(gpu: str | None, driver: str | None, glibc: str | None, platform: str | None = None) -> Machine:
    """From words, as on the command line and in a machines file."""
    floor = hardware.parse_version(glibc.strip()) if glibc else DEFAULT_GLIBC
    if not floor or floor[0] != 2:
        raise BadInput(
            f"'{glibc}' is not a version of glibc", "Write it like 2.28; `ldd --version` prints it."
        )
    gpus = tuple(dict.fromkeys(one for words in re.split(r"[,;]", gpu or "") for one in _parse_gpus(words)))
    check_platform(platform, "the platform")
    on_arm = any(word in hardware.GRACE for word in re.split(r"\W+", (gpu or "").lower()))
    machine = Machine(
        gpus, parse_driver(driver), floor, platform or ("linux-aarch64" if on_arm else Machine.platform)
    )
    for one in gpus:
        if isinstance(one, CudaArch) and driver is None:
            raise BadInput(
                f"{one} is an NVIDIA GPU, and no driver is given", "Add one, such as 12.4, or none."
            )
        if isinstance(one, CudaArch) and machine.driver and machine.driver < one.span.first:
            raise BadInput(
                f"a CUDA {show(machine.driver)} driver cannot drive {one}",
                f"Give {show(one.span.first)} or later.",
            )
    return machine


def _parse_gpus(text: str) -> list[Gpu]:
    """Takes `NVIDIA H100 80GB HBM3` as well as `h100` or `sm_80 sm_90`."""
    words, found = text.lower().split(), list[Gpu]()
    if all(re.match(r"gfx|sm_?\d|none$|\d+(\.\d)?[af]?$", word) for word in words):
        listed = archs.parse_mixed(text) if set(words) - {"none"} else []
        return [CudaArch(one.number) if isinstance(one, CudaArch) else one for one in listed]
    parts = re.split(r"[\s_-]+", " ".join(words))
    for start in range(len(parts)):
        names = ("".join(parts[start:end]) for end in range(len(parts), start, -1))
        if card := next((name for name in names if name in hardware.CARDS), None):
            found += _parse_gpus(hardware.CARDS[card])
    if not found:
        near = get_close_matches("".join(parts), hardware.CARDS, n=1)
        hint = f"Did you mean {near[0]} ({hardware.CARDS[near[0]]})? " if near else ""
        how = "`nvidia-smi --query-gpu=compute_cap --format=csv` or `rocminfo`"
        raise BadInput(f"'{text.strip()}' is not a known GPU", f"{hint}Or give its architecture, from {how}.")
    return found


def parse_driver(text: str | None) -> Version | None:
    if text is None or text.strip().lower() == "none":
        return None
    version = hardware.parse_version(text.strip())
    if version and 9 <= version[0] <= max(hardware.DRIVERS.values())[0] + 2:
        return version
    if version and min(hardware.DRIVERS) <= version[0] < 1000:
        return hardware.DRIVERS[max(branch for branch in hardware.DRIVERS if branch <= version[0])]
    raise BadInput(
        f"'{text}' is not a driver",
        "Give its CUDA version (12.4) or its number (550.54), as nvidia-smi does.",
    )
