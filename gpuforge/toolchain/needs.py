"""Works out what a target's toolchain must hold, and what the environment already has of that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuforge.gpu.frameworks import is_vendor_package
from gpuforge.gpu.sdk import SdkLayout
from gpuforge.gpu.vendor import Vendor
from gpuforge.toolchain.target import Target
from gpuforge.util.versions import Version, parse_version

# Every nvcc from 12.0 on takes this gcc, and so does torch's own check, which is stricter.
GCC = 12
_LIBSTDCXX_OF_GCC = 30  # libstdc++.so.6.0.30 has all that its headers refer to
_NEWEST_SYSROOT = (2, 28)
_SYSTEM_LIBRARIES = ("usr/lib64", "usr/lib/*-linux-gnu", "usr/lib")


@dataclass(frozen=True)
class Needs:
    """All that decides a toolchain's files. Targets with equal needs share one."""

    platform: str
    backend: str
    releases: tuple[Version, ...]  # of the toolkit that would do, the best first
    sysroot: Version  # the newest glibc that it may have
    libraries: tuple[str, ...]  # conda specs
    links_libstdcxx_statically: bool
    python_headers: str  # the release whose headers are fetched, or the folder of Debian's other half of them
    # The folders where the environment has the vendor's include/ and lib/, and the packages that fill them.
    toolkit_folders: tuple[Path, ...]
    toolkit_packages: tuple[str, ...]
    channels: tuple[str, ...]
    sdk: SdkLayout | None  # the installed toolkit that takes the place of the channels' packages
    sdk_fingerprint: str


def needs_of(target: Target, libraries: Sequence[str]) -> Needs:
    """Return the needs of a target whose toolchain is to have these conda packages too."""
    vendor, folders, specs = target.vendor, [], list(libraries)
    if vendor and not target.sdk:
        folders = _toolkit_folders(target, vendor)
        if target.torch and target.torch.backend == vendor.backend:
            for package, header in vendor.toolkit.torch_headers.items():
                if not any((folder / "include" / header).exists() for folder in folders):
                    specs.append(package)
    return Needs(
        platform=target.machine.platform,
        backend=target.backend,
        releases=usable_releases(target),
        sysroot=min(target.glibc, _NEWEST_SYSROOT),
        libraries=tuple(sorted(set(specs))),
        links_libstdcxx_statically=_libstdcxx_number(target) < _LIBSTDCXX_OF_GCC,
        python_headers=_python_headers(target),
        toolkit_folders=tuple(folders),
        toolkit_packages=_toolkit_packages(target, vendor) if vendor and folders else (),
        channels=target.channels,
        sdk=target.sdk.layout if target.sdk else None,
        sdk_fingerprint=target.sdk_fingerprint,
    )


def usable_releases(target: Target) -> tuple[Version, ...]:
    """Return the target's release, and then the others of its major version whose code would run.

    Older ones come first, as they call nothing that the environment's runtime lacks. A newer one's PTX could
    be too new for the driver.
    """
    vendor, wanted, archs = target.vendor, target.toolkit_release, target.architectures
    if not vendor or not wanted:
        return ()
    key = vendor.toolkit.version_keys[0]
    known = {parse_version(variant.settings[key]) for variant in vendor.toolkit.variants}
    known |= set(vendor.driver.releases if vendor.driver else ())
    others = [
        release
        for release in known
        if release and release[0] == wanted[0] and all(release in arch.span for arch in archs)
    ]
    older = sorted((release for release in others if release < wanted), reverse=True)
    newer = sorted(release for release in others if release > wanted)
    return (wanted, *older, *(newer if all(arch.is_machine_code for arch in archs) else ()))


def linker_name(library: str) -> str:
    """Return the name that the linker looks for, such as libcudart.so for libcudart.so.12."""
    return re.sub(r"(?<=\.so)[.\d]+$", "", library)


def _toolkit_folders(target: Target, vendor: Vendor[Any]) -> list[Path]:
    """Return the folders into which pip or conda has installed parts of the toolkit."""
    found = [
        folder
        for pattern in vendor.toolkit.installed_folders
        for root in (*target.import_path, target.prefix)
        for folder in sorted(root.glob(pattern))
        if (folder / "include").is_dir() or (folder / "lib").is_dir()
    ]
    # An upgrade of torch leaves the wheels for the former major version behind.
    major = str((target.toolkit_release or (0, 0))[0])
    found.sort(key=lambda folder: not folder.name.endswith(major))
    return [folder for folder in found if re.findall(r"\d+$", folder.name) in ([], [major])]


def _toolkit_packages(target: Target, vendor: Vendor[Any]) -> tuple[str, ...]:
    """Return the names of pip's and conda's records of the vendor's packages, which hold their versions."""
    wheels = [record for folder in target.import_path for record in folder.glob("*.dist-info")]
    names = [record.name for record in wheels if is_vendor_package(record.name.partition("-")[0])]
    for record in target.prefix.glob("conda-meta/*.json"):
        name = record.name.rsplit("-", 2)[0]
        if is_vendor_package(name) or name.startswith(vendor.toolkit.package_prefix):
            names.append(record.name)
    return tuple(sorted(names))


def _libstdcxx_number(target: Target) -> int:
    """Return the N of the libstdc++.so.6.0.N that the environment's Python loads, or 0 if it is not found."""
    system = (folder for pattern in _SYSTEM_LIBRARIES for folder in Path("/").glob(pattern))
    # conda's Python searches its own lib/ first.
    own = [target.base_prefix / "lib"] if (target.base_prefix / "conda-meta").is_dir() else []
    for folder in (*own, *system):
        if number := re.fullmatch(r".*\.so\.6\.0\.(\d+)", (folder / "libstdc++.so.6").resolve().name):
            return int(number[1])
    return 0


def _python_headers(target: Target) -> str:
    headers = target.python_headers
    if not (headers / "Python.h").exists():
        return target.python_version
    # Debian's pyconfig.h includes one in a folder that only Debian's compiler searches.
    return str(next(headers.parent.glob(f"*-linux-gnu/{headers.name}"), ""))
