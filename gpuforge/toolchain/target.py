"""Reads what a build must fit: an installed environment, and the GPUs that it will run on."""

import json
import mmap
import os
import platform
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.tags import Tag

from gpuforge.conda.channel_names import channel_names, with_conda_forge
from gpuforge.errors import BadInput
from gpuforge.gpu import registry
from gpuforge.gpu.arch import Arch
from gpuforge.gpu.sdk import InstalledSdk
from gpuforge.gpu.vendor import Vendor
from gpuforge.machines import Machine, describe, parse_driver
from gpuforge.machines.detect import detect
from gpuforge.toolchain.sdks import channels_have, why_unfit
from gpuforge.util.process import capture
from gpuforge.util.versions import Version, parse_version, show
from gpuforge.variants.sdk import Sdk

CPU = "cpu"
_NAME_THE_GPUS = "Name the GPUs that it will run on with --gpu, such as --gpu a100,h100."
NO_GPU_WANTED = ("GPU code must be compiled, and --gpu is none", _NAME_THE_GPUS)


@dataclass(frozen=True)
class Torch:
    """The torch that an environment imports."""

    version: str  # such as 2.10.0+cu128
    backend: str  # a vendor's, or CPU
    toolkit_release: Version | None
    cxx11_abi: bool
    folder: Path


@dataclass(frozen=True)
class Target:
    """An environment and a machine to build for."""

    prefix: Path
    python: Path
    python_version: str  # such as 3.11
    python_full_version: str  # such as 3.11.7
    python_abi: str  # such as cp311 or cp313t
    python_headers: Path  # where that Python expects Python.h, which may be missing
    base_prefix: Path  # where it is installed
    import_path: tuple[Path, ...]
    torch: Torch | None
    machine: Machine
    backend: str  # a vendor's, or CPU
    toolkit_release: Version | None
    architectures: tuple[Arch, ...]
    # Why no GPU code can be built, as a cause and a next step. It matters only to a build that has some.
    obstacle: tuple[str, str] | None = None
    channels: tuple[str, ...] = ("conda-forge",)  # of the compilers and libraries
    sdks: tuple[InstalledSdk, ...] = ()  # the vendor's toolkits that are installed, the preferred first

    @property
    def glibc(self) -> Version:
        return self.machine.glibc

    @property
    def vendor(self) -> Vendor[Any] | None:
        return None if self.backend == CPU else registry.vendor_of(self.backend)

    @property
    def tags(self) -> Mapping[Tag, int]:
        """The place of each wheel tag that the environment takes. The best has 0."""
        from gpuforge.advice.wheel_solves import supported_tags  # slow to load

        return supported_tags(self.python_version, self.machine.platform, self.glibc, self.python_abi)

    @cached_property
    def sdk(self) -> InstalledSdk | None:
        """The installed toolkit to build with, if one fits and the channels lack the release."""
        vendor, release = self.vendor, self.toolkit_release
        if not (vendor and release):
            return None
        fitting = [sdk for sdk in self.sdks if not why_unfit(sdk, release, self.architectures)]
        return fitting[0] if fitting and not channels_have(vendor, release, self.channels) else None

    @cached_property
    def sdk_fingerprint(self) -> str:
        """A digest of the files of `sdk`, or nothing."""
        layout = self.sdk.layout if self.sdk else None
        return Sdk("", layout.folder, (), layout.version_file).fingerprint if layout else ""

    @cached_property
    def runtime_folders(self) -> tuple[Path, ...]:
        """The folders with the vendor's libraries, where it has no wheels that a package could require.

        A process must load only one runtime, so torch's own comes first, and the machine's last.
        """
        vendor, release = self.vendor, self.toolkit_release
        if not (vendor and release and vendor.toolkit.system_folder):
            return ()
        folders = [self.torch.folder / "lib"] if self.torch else []
        folders.append(self.prefix / "lib")
        folders = [folder for folder in folders if _has_runtime(folder, vendor)]
        usable = [
            sdk
            for sdk in self.sdks
            if sdk.layout.release[0] == release[0]
            and sdk.layout.release >= release
            and _has_runtime(sdk.library_folders[0], vendor)
        ]
        # The environment's wheels are what its torch loads, whichever toolkit compiles.
        own = [sdk for sdk in usable if sdk.is_in_environment]
        exact = [sdk for sdk in usable if sdk.layout.release == release]
        best = next(filter(None, (*own, self.sdk, *exact, *usable)), None)
        return (*folders, *(best.library_folders if best else ()))

    def check_builds_gpu_code(self) -> None:
        """Raise BadInput if the GPUs are not known, or if the toolkit cannot compile for them."""
        if self.obstacle:
            raise BadInput(*self.obstacle)


def read_target(
    prefix: Path | None = None,
    gpus: str | None = None,
    driver: str | None = None,
    channels: Sequence[str] = (),
) -> Target:
    """Return the target for an environment, by default the active one, and for these or the detected GPUs."""
    python = _find_python(prefix)
    facts = _ask(python)
    import_path = tuple(map(Path, facts["path"]))
    torch = _read_torch(Path(facts["torch"]).parent) if facts["torch"] else None
    machine, listed = _read_machine(gpus, driver, torch)
    vendor = _choose_vendor(machine, torch)
    release = _installed_release(vendor, torch, Path(facts["prefix"]), import_path) if vendor else None
    if machine.driven_gpus and not machine.driver and not driver:
        machine = replace(machine, driver=_assumed_driver(machine.driven_gpus, release))
    wanted = [arch for arch in listed or machine.gpus if vendor and arch.backend == vendor.backend]
    sdks = vendor.find_sdks(import_path) if vendor else []
    if vendor and not release:
        release = _release_of_sdks(sdks, wanted) or _newest_release(vendor, wanted, machine.driver)
    architectures: tuple[Arch, ...] = ()
    obstacle = None
    try:
        architectures = _architectures(vendor, release, wanted, machine, is_described=bool(gpus))
    except BadInput as error:
        obstacle = (error.cause, error.fix)
    return Target(
        prefix=Path(facts["prefix"]),
        python=python,
        python_version=facts["version"],
        python_full_version=facts["full_version"],
        python_abi=f"cp{facts['version'].replace('.', '')}{facts['abiflags']}",
        python_headers=Path(facts["headers"]),
        base_prefix=Path(facts["base_prefix"]),
        import_path=import_path,
        torch=torch,
        machine=machine,
        backend=vendor.backend if vendor else CPU,
        toolkit_release=release,
        architectures=architectures,
        obstacle=obstacle,
        channels=channel_names(with_conda_forge(channels)),
        sdks=tuple(sdks),
    )


def _find_python(prefix: Path | None) -> Path:
    """Return the Python of the given or the active environment, or else the one on PATH."""
    folder = prefix or os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    search = str(Path(folder, "bin").absolute()) if folder else None
    found = shutil.which("python", path=search) or shutil.which("python3", path=search)
    if folder and not found:
        raise BadInput(
            f"{folder} is not a conda or virtual environment with Python in it",
            "Give -p the folder that holds its bin/python.",
        )
    return Path(found or sys.executable).absolute()


def _ask(python: Path) -> Any:
    answer = capture([str(python), "-B", str(Path(__file__).with_name("ask_python.py"))], os.environ)
    if answer.returncode:
        raise BadInput(f"{python} does not start: {answer.stderr.strip()}", "Make the environment again.")
    return json.loads(answer.stdout.splitlines()[-1])  # a .pth file may print too


def _read_torch(folder: Path) -> Torch | None:
    """Return the facts of the torch in that folder, from its files."""
    if not (folder / "version.py").is_file():
        return None
    text = (folder / "version.py").read_text("utf-8", "replace")
    values = dict(re.findall(r"(?m)^(\w+)\b.*= *['\"](\d[^'\"]*)", text))
    backend, release = CPU, None
    for vendor in registry.vendors():
        if number := re.match(r"\d+\.\d+", values.get(vendor.toolkit.torch_version_name, "")):
            backend, release = vendor.backend, parse_version(number[0])
    return Torch(values.get("__version__", "0"), backend, release, _has_cxx11_abi(folder), folder)


def _has_cxx11_abi(torch: Path) -> bool:
    """Return whether torch's functions take the std::string of C++11, as all do since torch 2.7."""
    library = torch / "lib/libc10.so"
    if not library.is_file() or not library.stat().st_size:
        return True
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"_ZN3c105ErrorC2ENS_14SourceLocationESs") < 0


def _read_machine(gpus: str | None, driver: str | None, torch: Torch | None) -> tuple[Machine, list[Arch]]:
    """Return the machine, and the list in torch's variable if that stands for its GPUs."""
    machine = detect().machine
    listed: list[Arch] = []
    if not gpus and not machine.gpus:
        for vendor in registry.vendors():
            text = os.environ.get(vendor.toolkit.torch_archs_variable, "").strip()
            if text and (not torch or torch.backend in (vendor.backend, CPU)):
                listed += _parse_variable(vendor, text)
        machine = replace(machine, gpus=tuple(dict.fromkeys(arch.gpu for arch in listed)))
    if gpus:
        described = describe(gpus, driver or "none", platform.libc_ver()[1] or None)
        if described.platform not in (Machine.platform, machine.platform):
            raise BadInput(
                f"--gpu {gpus} comes only with {described.platform}, and this machine is {machine.platform}",
                f"Run this on a {described.platform} machine.",
            )
        # This machine's driver says nothing of another machine's GPUs.
        is_this_machine = set(described.gpus) <= set(machine.gpus)
        machine = replace(machine, gpus=described.gpus, driver=machine.driver if is_this_machine else None)
    return (replace(machine, driver=parse_driver(driver)) if driver else machine), listed


def _parse_variable(vendor: Vendor[Any], text: str) -> Sequence[Arch]:
    try:
        return vendor.parse(text)
    except BadInput as error:
        name = vendor.toolkit.torch_archs_variable
        raise BadInput(
            f"{name}: {error.cause}", f"Correct it, or name the GPUs with --gpu. {error.fix}"
        ) from None


def _choose_vendor(machine: Machine, torch: Torch | None) -> Vendor[Any] | None:
    """Return torch's vendor, or else that of the GPUs. A card counts for more than a processor's own GPU."""
    if torch and torch.backend != CPU:
        return registry.vendor_of(torch.backend)
    makers = (registry.vendor_of(gpu.backend) for gpu in (*machine.driven_gpus, *machine.gpus))
    return next((vendor for vendor in makers if vendor.toolkit.packages), None)


def _installed_release(
    vendor: Vendor[Any], torch: Torch | None, prefix: Path, import_path: Sequence[Path]
) -> Version | None:
    """Return the release of torch's toolkit, or else of the vendor's runtime that pip or conda installed."""
    if torch and torch.toolkit_release:
        return torch.toolkit_release
    toolkit = vendor.toolkit
    records = list(prefix.glob(f"conda-meta/{toolkit.release_package}-[0-9]*.json"))
    if toolkit.runtime_wheel:
        pattern = f"{toolkit.runtime_wheel.replace('-', '_')}*.dist-info"
        records += [record for folder in import_path for record in folder.glob(pattern)]
    numbers = (re.search(r"-(\d+)\.(\d+)", record.name) for record in records)
    return max(((int(number[1]), int(number[2])) for number in numbers if number), default=None)


def _release_of_sdks(sdks: Sequence[InstalledSdk], archs: Sequence[Arch]) -> Version | None:
    """Return the release of the environment's toolkit, or else of the machine's best one for the GPUs."""
    fitting = [sdk for sdk in sdks if all(sdk.layout.release in arch.span for arch in archs)]
    own = [sdk for sdk in sdks if sdk.is_in_environment]
    # An update often leaves a few files of the former release behind.
    complete = [sdk for sdk in fitting if sdk.is_named or not sdk.layout.lacks]
    return next((sdk.layout.release for sdk in (*own, *complete, *fitting)), None)


def _has_runtime(folder: Path, vendor: Vendor[Any]) -> bool:
    return any(folder.glob(f"{vendor.toolkit.runtime_library}.so*"))


def _assumed_driver(gpus: Sequence[Arch], installed: Version | None) -> Version:
    """Return a driver for GPUs whose own is unknown: one for what is installed, or else an older one."""
    first = max(gpu.span.first for gpu in gpus)
    if installed:
        return max(first, installed)
    driver = registry.versioned_driver()
    return max(first, *(release for release in driver.releases if release[0] < driver.newest[0]))


def _newest_release(vendor: Vendor[Any], archs: Sequence[Arch], driver: Version | None) -> Version:
    """Return the newest toolkit release that the driver takes, and if possible the GPUs too."""
    if vendor.driver:
        releases = [release for release in vendor.driver.releases if not driver or release <= driver]
    else:
        key = vendor.toolkit.version_keys[0]
        named = (parse_version(variant.settings[key]) for variant in vendor.toolkit.variants)
        releases = [release for release in named if release]
    fitting = [release for release in releases if all(release in arch.span for arch in archs)]
    # Without a driver to go by, the oldest is the one that most machines have a runtime for.
    choose = max if vendor.driver else min
    return choose(fitting or releases or [driver or (0, 0)])


def _architectures(
    vendor: Vendor[Any] | None,
    release: Version | None,
    wanted: Sequence[Arch],
    machine: Machine,
    is_described: bool,
) -> tuple[Arch, ...]:
    """Return the code to compile for the wanted GPUs. Raise BadInput if some would get none that runs."""
    if not machine.gpus and is_described and not vendor:
        return ()
    if machine.gpus and not vendor:
        raise BadInput(f"gpuforge has no compiler to fetch for {machine.gpus[0]}", _NAME_THE_GPUS)
    if not machine.gpus or not vendor or not release:
        if is_described:
            raise BadInput(*NO_GPU_WANTED)
        raise BadInput("GPU code must be compiled, and this machine has no GPU", _NAME_THE_GPUS)
    toolkit = f"{vendor.toolkit.name} {show(release)}"
    if not wanted:
        raise BadInput(
            f"this environment's torch is for {toolkit}, and the machine has {machine}",
            "Install a torch for these GPUs, or name others with --gpu.",
        )
    if vendor.driver and machine.driver and machine.driver[0] < release[0]:
        raise BadInput(
            f"this environment is for {toolkit}, and the driver supports only {show(machine.driver)}",
            "Update the driver, or get a torch that suits it with `gpuforge install torch`.",
        )
    return tuple(sorted({_code_for(arch, vendor, release) for arch in wanted}))


def _code_for(arch: Arch, vendor: Vendor[Any], release: Version) -> Arch:
    """Return the architecture itself or, if it is newer than the toolkit, the newest code that runs on it."""
    if release in arch.span:
        return arch
    known = [code for name in vendor.known_archs() for code in vendor.with_fallback(vendor.parse(name))]
    running: list[Arch] = [code for code in known if release in code.span and code.runs_on(arch.gpu)]
    if release < arch.span.first and running:
        return max(running, key=lambda code: (code.is_machine_code, code))
    raise BadInput(
        f"{vendor.toolkit.name} {show(release)}, which this environment needs, cannot compile for {arch}",
        "Get a torch that suits this GPU with `gpuforge install torch`, or name other GPUs with --gpu.",
    )
