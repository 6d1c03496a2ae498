"""A machine as a value, so that all that is said about it can be worked out on any other."""

import re
from dataclasses import dataclass

from gpuforge import archs, hardware
from gpuforge.archs import CudaArch, GfxArch
from gpuforge.errors import BadInput, suggest
from gpuforge.hardware import Version, show

Gpu = CudaArch | GfxArch
DEFAULT_GLIBC = (2, 28)


@dataclass(frozen=True)
class Machine:
    gpus: tuple[Gpu, ...] = ()  # one of each kind
    driver: Version | None = None  # the CUDA version of NVIDIA's
    glibc: Version = DEFAULT_GLIBC
    platform: str = "linux-64"

    def __str__(self) -> str:
        driver = f", driver {show(self.driver)}" if self.driver else ""
        return f"{' and '.join(map(str, self.gpus)) or 'no GPU'}{driver}, glibc {show(self.glibc)}"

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
    gpus = tuple(parse_gpu(word) for word in (gpu or "none").split(",") if word.strip().lower() != "none")
    machine = Machine(gpus, parse_driver(driver), floor, platform or Machine.platform)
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


def parse_gpu(text: str) -> Gpu:
    """Takes `NVIDIA H100 80GB HBM3` as well as `h100`."""
    word = text.strip().lower()
    if word.startswith("gfx"):
        return archs.parse_gfx(word)[0]
    if re.match(r"sm_?\d|\d+(\.\d)?[af]?$", word):
        return CudaArch(archs.parse_cuda(word)[0].number)
    parts = [
        part
        for part in re.split(r"[\s_-]+", word)
        if part not in ("nvidia", "geforce", "tesla", "amd", "radeon", "instinct")
    ]
    for length in range(len(parts), 0, -1):
        if arch := hardware.CARDS.get("".join(parts[:length])):
            return parse_gpu(arch)
    raise BadInput(
        f"'{text}' is not a known GPU",
        suggest("".join(parts), ["none", *hardware.CARDS]) + " Or write sm_90 or gfx942.",
    )


def parse_driver(text: str | None) -> Version | None:
    if text is None or text.strip().lower() == "none":
        return None
    version = hardware.parse_version(text.strip())
    if version and 9 <= version[0] < 100:
        return version
    if version and min(hardware.DRIVERS) <= version[0] < 1000:
        return hardware.DRIVERS[max(branch for branch in hardware.DRIVERS if branch <= version[0])]
    raise BadInput(
        f"'{text}' is not a driver",
        "Give its CUDA version (12.4) or its number (550.54), as nvidia-smi does.",
    )
