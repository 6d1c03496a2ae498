"""Finds the vendors, and answers the questions that are put to all of them at once."""

import re
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from gpuforge.errors import suggest_nearest
from gpuforge.gpu import hardware
from gpuforge.gpu.arch import Arch, split_list
from gpuforge.gpu.vendor import Driver, Vendor


@cache
def vendors() -> tuple[Vendor[Any], ...]:
    """Return the vendor of each folder that has a hardware.toml, in the order of their back ends' names."""
    folders = [path.parent.name for path in Path(__file__).parent.glob("*/hardware.toml")]
    loaded = [import_module(f"{__package__}.{folder}").VENDOR for folder in folders]
    return tuple(sorted(loaded, key=lambda vendor: vendor.backend))


def backends() -> list[str]:
    return [vendor.backend for vendor in vendors()]


def vendor_of(backend: str) -> Vendor[Any]:
    return next(vendor for vendor in vendors() if vendor.backend == backend)


def driver_vendor() -> Vendor[Any]:
    """Return the vendor whose driver's version limits what runs."""
    return next(vendor for vendor in vendors() if vendor.driver)


def versioned_driver() -> Driver:
    """Return that vendor's driver."""
    return next(vendor.driver for vendor in vendors() if vendor.driver)


def cards() -> dict[str, hardware.Card]:
    return {key: card for vendor in vendors() for key, card in vendor.cards.items()}


def project_hardware(settings: Path | None) -> AbstractContextManager[None]:
    """Return a context in which the hardware tables also have the entries of that gpuforge.toml."""
    return hardware.extended(settings, [table for vendor in vendors() for table in vendor.tables])


def is_architecture(word: str) -> bool:
    return any(vendor.spelt_out(word) for vendor in vendors())


def parse_mixed(text: str) -> list[Arch]:
    """Return the architectures in a list that may name several vendors'."""
    words: dict[str, list[str]] = {backend: [] for backend in backends()}
    for word in split_list(text):
        # The first vendor's parser explains a word that is nobody's.
        owner = next((vendor for vendor in vendors() if vendor.spelt_out(word)), vendors()[0])
        words[owner.backend].append(owner.spelt_out(word) or word)
    archs: list[Arch] = []
    for backend, its_words in words.items():
        if its_words:
            archs += vendor_of(backend).parse(" ".join(its_words))
    return archs


def unknown_warnings(archs: Iterable[Arch]) -> list[str]:
    """Return a warning for each architecture that the hardware tables do not list."""
    warnings = []
    for arch in archs:
        if not arch.is_known:
            vendor = vendor_of(arch.backend)
            warnings.append(
                f"{arch.gpu} is not in gpuforge's table of {vendor.name} GPUs, so it is taken as written. "
                f"{suggest_nearest(str(arch.gpu), vendor.known_archs())}"
                f"If it is new, add it to [hardware.{vendor.folder.name}.architectures] in gpuforge.toml."
            )
    return list(dict.fromkeys(warnings))


def stem(name: str) -> str:
    """Return the name that a package shares with its siblings for each back end, such as NAME-cuda."""
    return re.sub(rf"-({'|'.join(backends())})$", "", name)
