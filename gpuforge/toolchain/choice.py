"""Says which toolkit builds for a target and why, where the machine or the environment may have its own."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gpuforge.builders.shims import replaceable
from gpuforge.conda.channel_names import show_channels
from gpuforge.conda.specs import spec_name
from gpuforge.errors import BadInput
from gpuforge.gpu.vendor import Vendor
from gpuforge.init.sdk_variant import has_part, is_part_of_toolkit
from gpuforge.loader.system import this_system
from gpuforge.toolchain.needs import usable_releases
from gpuforge.toolchain.sdks import lacking_packages, why_unfit
from gpuforge.toolchain.target import Target
from gpuforge.util.versions import Version, show


@dataclass(frozen=True)
class ToolkitChoice:
    """The GPU toolkit that sources are compiled with."""

    name: str  # such as ROCm
    version: str
    source: Literal["channel", "environment", "machine"]
    location: str  # its folder, or the channels
    reason: str

    def __str__(self) -> str:
        return f"{self.name} {self.version} from {self.location} ({self.reason})"


def choose_toolkit(target: Target) -> ToolkitChoice | None:
    """Return the target's toolkit, or None for a vendor whose toolkit always comes from the channels.

    Raise BadInput if nothing has one that fits.
    """
    vendor, wanted = target.vendor, target.toolkit_release
    if not (vendor and wanted and vendor.toolkit.system_folder):
        return None
    name, reason = vendor.toolkit.name, _why_release(target, vendor, wanted)
    if sdk := target.sdk:
        reason += f", no channel has that release, and {sdk.found_by}"
        source: Literal["environment", "machine"] = "environment" if sdk.is_in_environment else "machine"
        return ToolkitChoice(name, sdk.layout.version, source, str(sdk.layout.folder), reason)
    for release in usable_releases(target):
        lacking = lacking_packages(vendor, release, target.channels)
        if len(replaceable(lacking)) < len(lacking):
            continue
        reason += "" if release == wanted else ", and this is the nearest release that the channels have"
        reason += "; its headers are gpuforge's shim" if lacking else ""
        return ToolkitChoice(name, show(release), "channel", show_channels(target.channels), reason)
    raise _no_toolkit(target, vendor, wanted)


def how_to_get_library(target: Target, library: str) -> str:
    """Return the next step for a missing library of the toolkit that no wheel may bring, or nothing."""
    vendor, release = target.vendor, target.toolkit_release
    if not (vendor and release and re.fullmatch(vendor.toolkit.machine_libraries, library)):
        return ""
    if target.sdk:
        return target.sdk.how_to_complete
    toolkit = f"{vendor.toolkit.name} {show(release)}"
    return (
        f"Install {toolkit} on the machine. Or install a torch for it, or use a conda environment that has "
        f"{vendor.toolkit.release_package} {show(release)} and the libraries that the project links."
    )


def how_to_get_runtime(target: Target) -> str:
    """Return the next step if neither the environment nor this machine has the toolkit's runtime."""
    if not (target.vendor and target.toolkit_release) or target.runtime_folders:
        return ""
    library, system = f"{target.vendor.toolkit.runtime_library}.so.{target.toolkit_release[0]}", this_system()
    in_folders = any(
        os.path.lexists(Path(folder, library)) for folder in (*system.library_path, *system.folders)
    )
    return "" if in_folders or library in system.cache else how_to_get_library(target, library)


def libraries_to_fetch(target: Target, specs: Sequence[str]) -> list[str]:
    """Return the specs less the parts of an installed toolkit, which a channel would mix with its own.

    Raise BadInput for a part that it lacks.
    """
    if not (sdk := target.sdk):
        return list(specs)
    parts = [spec for spec in specs if is_part_of_toolkit(spec, target.backend)]
    for name in map(spec_name, parts):
        if not has_part(sdk.layout.folder, name):
            raise BadInput(f"--with {name}: {sdk.layout.folder} is in use, and lacks it", sdk.how_to_complete)
    return [spec for spec in specs if spec not in parts]


def _why_release(target: Target, vendor: Vendor[Any], release: Version) -> str:
    toolkit = f"{vendor.toolkit.name} {show(release)}"
    if target.torch and target.torch.toolkit_release:
        return f"torch is for {toolkit}"
    if target.runtime_folders:
        return f"the installed runtime is {toolkit}"
    return f"the GPUs take {toolkit}"


def _no_toolkit(target: Target, vendor: Vendor[Any], wanted: Version) -> BadInput:
    """Return the error that says what each place has, and how to get the release."""
    name = vendor.toolkit.name
    (variable,) = vendor.toolkit.expected_at.values()
    lines = [f"{_why_release(target, vendor, wanted)}, and no compiler was found for that:"]
    lines.append(f"  it is not in {show_channels(target.channels)}")
    for sdk in target.sdks:
        fault = why_unfit(sdk, wanted, target.architectures)
        lines.append(f"  {name} {sdk.layout.version} in {sdk.layout.folder} {fault}")
    if not any(sdk.is_named for sdk in target.sdks) and (named := os.environ.get(variable)):
        lines.append(f"  {variable} is {named}, which has no {name} in its installer's layout")
    elif not target.sdks:
        lines.append(f"  {vendor.toolkit.system_folder}, PATH and the environment have no {name}")
    if incomplete := [sdk for sdk in target.sdks if sdk.layout.release == wanted and sdk.layout.lacks]:
        return BadInput("\n".join(lines), incomplete[0].how_to_complete)
    steps = f"Set {variable} to a folder with {name} {show(wanted)}, or give -c a channel that has it."
    for sdk in target.sdks:
        own = sdk.layout.release
        if target.torch and not why_unfit(sdk, own, target.architectures):
            steps += f" Or install a torch for {name} {show(own)}."
            if own[0] == wanted[0]:
                steps += f" To try that {name} with this torch, set {variable}={sdk.layout.folder}."
            break
    return BadInput("\n".join(lines), steps)
