"""The variant of `init --sdk`, which takes its toolkit from a folder of this machine."""

import os
import re
from pathlib import Path
from typing import Any

from gpuforge.conda.specs import spec_name
from gpuforge.errors import BadInput
from gpuforge.facts.known_packages import known_packages
from gpuforge.gpu.hardware import release
from gpuforge.gpu.registry import vendor_of, vendors
from gpuforge.gpu.sdk import SdkLayout
from gpuforge.gpu.toolkit import DefaultVariant
from gpuforge.gpu.vendor import Vendor
from gpuforge.util.versions import show

SDK = "variant_sdk"
_EXAMPLE = "Give the folder that has ROCm's bin, include and lib, like --sdk /opt/rocm."


def sdk_folder(typed: str) -> str:
    """Return the whole path of --sdk, or nothing for `none`. Links stay, as users have them too."""
    if not typed.strip():
        raise BadInput("--sdk is empty", _EXAMPLE)
    if typed.lower() == "none":
        return ""
    folder = Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111 (Path's raises for an unknown user)
    if ".." in folder.parts:
        folder = folder.resolve()
    if unusable := re.search(r"[^\w/.+@=-]", str(folder)):
        raise BadInput(
            f"--sdk: {folder} has {unusable[0]!r} in its path, which build scripts and run paths cannot take",
            "Link to it from a plainer path, and give that.",
        )
    return str(folder)


def find_sdk(name: str) -> tuple[Vendor[Any], SdkLayout]:
    """Return whose toolkit a folder holds, and its layout. Raise BadInput if nothing can be built with it."""
    folder = Path(name)
    if not os.path.isdir(folder):  # noqa: PTH112 (Path's raises where a folder cannot be entered)
        raise BadInput(f"--sdk: {folder} is not a folder on this machine", _EXAMPLE)
    if not (found := _toolkit_in(folder)):
        nearby = next(filter(_toolkit_in, [*folder.parents, *sorted(folder.glob("*/"))]), None)
        fix = f"{_EXAMPLE} For another vendor's SDK, write a variant with {SDK}."
        raise BadInput(f"--sdk: {folder} holds no ROCm", f"Did you mean --sdk {nearby}?" if nearby else fix)
    vendor, layout = found
    toolkit = vendor.toolkit
    described = f"the {toolkit.name} {layout.version} in {folder}"
    oldest = release(toolkit.variants[0].settings[toolkit.version_keys[0]])[0]
    if layout.release[0] < oldest:
        raise BadInput(f"--sdk: {described} is too old", f"Install {toolkit.name} {oldest} or later.")
    if layout.lacks:
        fix = f"Install {toolkit.name}'s development packages there, or leave out --sdk."
        raise BadInput(f"--sdk: {described} has no {' and no '.join(layout.lacks)}", fix)
    return found


def sdk_variant(folder: str) -> DefaultVariant:
    """Return the variant for the toolkit in a folder, with those of the usual targets that it supports."""
    vendor, layout = find_sdk(folder)
    toolkit, version = vendor.toolkit, show(layout.release)
    usual = vendor.parse(toolkit.variants[-1].settings[toolkit.archs_key])
    settings = {
        toolkit.version_keys[0]: version,
        toolkit.archs_key: vendor.for_cmake([arch for arch in usual if layout.release in arch.span]),
        SDK: folder,
        f"{SDK}_version": layout.version_file,
    }
    return DefaultVariant(f"{vendor.backend}{version.replace('.', '')}sdk", settings)


def is_part_of_toolkit(spec: str, backend: str) -> bool:
    """Return whether a requirement is for something that the back end's SDK has."""
    name = spec_name(spec)
    known = known_packages().get(name)
    return known.backend == backend if known else name.startswith(vendor_of(backend).toolkit.compilers)


def has_part(folder: Path, package: str) -> bool:
    """Return whether an SDK has any file of one of the toolkit's packages. One that is not known counts."""
    places = {"header": "include/{}", "program": "bin/{}"}
    provides = known.provides if (known := known_packages().get(package)) else {}
    globs = [place.format(name) for kind, place in places.items() for name in provides.get(kind, ())]
    return not globs or any(any(folder.glob(glob)) for glob in globs)


def _toolkit_in(folder: Path) -> tuple[Vendor[Any], SdkLayout] | None:
    return next(((vendor, layout) for vendor in vendors() if (layout := vendor.read_sdk(folder))), None)
