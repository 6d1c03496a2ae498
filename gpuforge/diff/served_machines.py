"""Works out which machines some builds of a package serve."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpuforge.facts import Artifact, is_for_linking
from gpuforge.facts.requirements import allowed_versions, manylinux_level
from gpuforge.gpu.arch import Arch
from gpuforge.gpu.registry import vendor_of, vendors
from gpuforge.machines import Machine
from gpuforge.util.versions import Version
from gpuforge.verdicts.packages import judge

_ANY_GLIBC = (2, 999)


@dataclass(frozen=True)
class Host:
    """A kind of machine, whatever its glibc."""

    gpu: Arch | None
    driver: Version | None = None


def hosts_for(artifacts: Iterable[Artifact]) -> list[Host]:
    """Return a machine with no GPU, and each GPU that is known or has code here, with each of its drivers."""
    archs = {arch for artifact in artifacts for binary in artifact.binaries for arch in binary.code.archs}
    hosts = [Host(None)]
    for vendor in vendors():
        names = [*vendor.known_archs(), *(str(arch.gpu) for arch in archs if arch.backend == vendor.backend)]
        gpus = {arch.gpu for arch in vendor.parse(" ".join(names)) if arch.gpu.is_machine_code}
        releases = vendor.driver.releases if vendor.driver else []
        for gpu in sorted(gpu for gpu in gpus if "generic" not in str(gpu)):
            drivers = [release for release in releases if release >= gpu.span.first]
            hosts += [Host(gpu, driver) for driver in drivers] if vendor.driver else [Host(gpu)]
    return hosts


def served(builds: Sequence[Sequence[Artifact]], hosts: Sequence[Host]) -> dict[Host, Version]:
    """Return the oldest glibc with which some build runs on each host. A build is a set of packages."""
    floors: dict[Host, Version] = {}
    for packages in builds:
        floor = glibc_floor(packages)
        for host in hosts:
            if floor < floors.get(host, _ANY_GLIBC) and _serves(packages, host):
                floors[host] = floor
    return floors


def glibc_floor(packages: Iterable[Artifact]) -> Version:
    """Return the oldest glibc that their binaries load with and their requirements allow."""
    floors: list[Version] = [(2, 0)]
    for package in packages:
        linked = (binary for binary in package.binaries if not is_for_linking(binary.path))
        versions = [binary.versions.get("GLIBC", ()) for binary in linked]
        versions.append(allowed_versions(package, "__glibc").lowest() or manylinux_level(package) or ())
        floors += [(version[0], version[1]) for version in versions if version[1:]]
    return max(floors)


def _serves(packages: Sequence[Artifact], host: Host) -> bool:
    if host.gpu is None:
        return judge(packages, Machine(glibc=_ANY_GLIBC)).kind == "cpu"
    driver = vendor_of(host.gpu.backend).driver
    if driver and host.driver:
        release = ".".join(map(str, host.driver))
        if not all(allowed_versions(package, driver.virtual_package).allows(release) for package in packages):
            return False
    return judge(packages, Machine((host.gpu,), host.driver, _ANY_GLIBC)).runs
