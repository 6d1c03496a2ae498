"""The folders of the build machine that a project's build files look in."""

import re
from collections.abc import Iterator, Sequence

from gpuforge.gpu.registry import vendors
from gpuforge.project import SYSTEM_HEADERS
from gpuforge.recipes.known_packages import KnownPackage, known_provider

_HEADER = re.compile(rf"{SYSTEM_HEADERS}/(?:\w+-linux-gnu/)?([\w./+-]+)")


def folders_to_show(texts: Sequence[str], backends: Sequence[str]) -> list[str]:
    """Return the system folders that the texts name, and where the sandbox can show the host packages."""
    folders = [SYSTEM_HEADERS]
    folders += [vendor.toolkit.system_folder for vendor in vendors() if vendor.backend in backends]
    return [folder for folder in folders if folder and any(folder in text for text in texts)]


def probed_packages(texts: Sequence[str]) -> Iterator[KnownPackage]:
    """Yield the packages whose headers are looked for by their whole path."""
    for text in texts:
        if (match := _HEADER.fullmatch(text)) and (known := known_provider("header", match[1])):
            yield known
