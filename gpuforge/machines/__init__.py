"""Describes a machine by its GPUs, driver, glibc and platform. It need not be this one."""

import re
from dataclasses import dataclass

from gpuforge.errors import BadInput
from gpuforge.gpu import registry
from gpuforge.gpu.arch import Arch
from gpuforge.machines.gpu_names import read_gpus
from gpuforge.util.platforms import check_platform, processor
from gpuforge.util.versions import Version, parse_version, show

DEFAULT_GLIBC = (2, 28)


@dataclass(frozen=True)
class Machine:
    gpus: tuple[Arch, ...] = ()  # one of each kind
    driver: Version | None = None  # the newest toolkit release that its driver supports
    glibc: Version = DEFAULT_GLIBC
    platform: str = "linux-64"
    archspec: str | None = None  # its processor, such as x86_64_v3; None is the platform's baseline

    def __str__(self) -> str:
        parts = [" and ".join(map(str, self.gpus)) or "no GPU"]
        if self.driver:
            parts.append(f"driver {show(self.driver)}")
        parts.append(f"glibc {show(self.glibc)}")
        if self.platform != Machine.platform:
            parts.append(self.platform)
        if self.archspec:
            parts.append(self.archspec)
        return ", ".join(parts)

    @property
    def virtual_packages(self) -> dict[str, str]:
        """What a solver is told about the machine, as the CONDA_OVERRIDE variables would say it."""
        packages = {"__unix": "0", "__linux": "5.14", "__glibc": show(self.glibc)}
        packages["__archspec"] = self.archspec or processor(self.platform)
        if self.driver:
            driver = registry.versioned_driver()
            packages[driver.virtual_package] = show(self.driver)
            if driven := self.driven_gpus:
                packages[driver.arch_package] = show(min(map(driver.arch_version, driven)))
        return packages

    @property
    def driven_gpus(self) -> list[Arch]:
        """The GPUs that `driver` is for."""
        return [gpu for gpu in self.gpus if gpu.backend == registry.driver_vendor().backend]


@dataclass(frozen=True)
class MachineOptions:
    """A machine as the user described it, with --gpu, --driver and so on. Any part may be missing."""

    gpu: str = ""
    driver: str | None = None
    glibc: str | None = None
    platform: str | None = None
    archspec: str | None = None

    @property
    def is_given(self) -> bool:
        return any((self.gpu, self.driver, self.glibc, self.platform, self.archspec))

    def machine(self) -> Machine:
        return describe(self.gpu, self.driver, self.glibc, self.platform, self.archspec)


def describe(
    gpu: str | None,
    driver: str | None,
    glibc: str | None,
    platform: str | None = None,
    archspec: str | None = None,
) -> Machine:
    """Parse and check a machine, as given on the command line or in a machines file."""
    floor = parse_version(glibc.strip()) if glibc else DEFAULT_GLIBC
    if not floor or floor[0] != 2:
        raise BadInput(
            f"'{glibc}' is not a version of glibc", "Write it like 2.28; `ldd --version` prints it."
        )
    check_platform(platform, "the platform")
    if archspec is not None and not re.fullmatch(r"[a-z][a-z0-9_.]*", archspec):
        raise BadInput(
            f"'{archspec}' is not the name of a processor",
            "Write it like x86_64_v3 or neoverse_v2; `conda info` prints it after __archspec.",
        )
    archs: list[Arch] = []
    for card in read_gpus(gpu or ""):
        archs += registry.parse_mixed(card.arch)
        platform = platform or card.platform
    gpus = tuple(dict.fromkeys(arch.gpu for arch in archs))
    platform = platform or next(filter(None, map(only_platform, gpus)), Machine.platform)
    machine = Machine(gpus, parse_driver(driver), floor, platform, archspec)
    _check_driver(machine, is_given=driver is not None)
    return machine


def only_platform(gpu: Arch) -> str | None:
    """Return the platform that every card of an architecture comes with, as a system on a chip does."""
    name = str(gpu)
    platforms = {card.platform for card in registry.cards().values() if card.arch == name}
    return platforms.pop() if len(platforms) == 1 else None


def parse_driver(text: str | None) -> Version | None:
    if text is None or text.strip().lower() == "none":
        return None
    return registry.versioned_driver().parse(text)


def _check_driver(machine: Machine, is_given: bool) -> None:
    """Refuse a machine whose GPU needs a driver that is not given, or is too old for it."""
    vendor = registry.driver_vendor()
    for gpu in machine.driven_gpus:
        if not is_given:
            raise BadInput(
                f"{gpu} is an {vendor.name} GPU, and no driver is given", "Add one, such as 12.4, or none."
            )
        if machine.driver and machine.driver < gpu.span.first:
            raise BadInput(
                f"a {vendor.toolkit.name} {show(machine.driver)} driver cannot drive {gpu}",
                f"Give {show(gpu.span.first)} or later.",
            )
