"""Decides whether a toolkit that is installed already takes the place of the channels' packages."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gpuforge.conda.offline import fall_back_to_cache
from gpuforge.gpu.arch import Arch
from gpuforge.gpu.sdk import InstalledSdk
from gpuforge.gpu.vendor import Vendor
from gpuforge.util.cache import cache_folder, cache_json
from gpuforge.util.digest import digest
from gpuforge.util.platforms import native_platform
from gpuforge.util.versions import Version, show


def why_unfit(sdk: InstalledSdk, release: Version, archs: Sequence[Arch]) -> str:
    """Return why a toolkit cannot build for that release and those GPUs, or nothing.

    Another minor release may emit code that the runtime does not load, so only the user may choose one.
    """
    own = sdk.layout.release
    if own[0] != release[0] or (own != release and not sdk.is_named):
        return f"is not for {show(release)}"
    if unknown := [arch for arch in archs if own not in arch.span]:
        return f"cannot compile for {unknown[0]}"
    return f"has no {' and no '.join(sdk.layout.lacks)}" if sdk.layout.lacks else ""


def lacking_packages(vendor: Vendor[Any], release: Version, channels: Sequence[str]) -> list[str]:
    """Return the specs of that release's compilers and libraries that none of the channels meets."""
    from gpuforge.conda import solver  # slow to load

    assert vendor.toolkit.packages
    programs, libraries = vendor.toolkit.packages(release, native_platform())
    with fall_back_to_cache():
        index = solver.Index(channels, to_install=True)
        return [spec for spec in (*programs, *libraries) if not index.query([spec])]


def channels_have(vendor: Vendor[Any], release: Version, channels: Sequence[str]) -> bool:
    """Return whether the channels have all of that release, with no shim.

    Their first answer is kept, so that later runs need no network and do not change their compiler.
    """
    file = cache_folder() / "toolkit-releases" / f"{digest([vendor.backend, release, channels])}.json"
    with suppress(OSError, ValueError):
        return bool(json.loads(file.read_bytes()))
    answer = not lacking_packages(vendor, release, channels)
    cache_json(file, answer)
    return answer
