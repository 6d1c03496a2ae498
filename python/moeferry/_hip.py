"""Finds the HIP runtime that comes with pip's ROCm torch, without importing torch or loading anything."""

import os
import sys

from moeferry import _native

# This runs on every `import moeferry`, so it does without pathlib, which is slow to import.
# ruff: noqa: PTH118, PTH113, PTH208


def package_folders(name: str) -> list[str]:
    """Where `import name` would find the package, or has found it."""
    if name in sys.modules:
        return list(getattr(sys.modules[name], "__path__", ()))
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, None)):
            return list(spec.submodule_search_locations or ())
    return []


def library_in(folders: list[str], name: str) -> str | None:
    """The first file in a package's lib/ whose name starts like this."""
    for folder in folders:
        try:
            files = sorted(os.listdir(os.path.join(folder, "lib")))
        except OSError:
            continue
        # The bare name comes first, and is the one that torch's own libraries ask for where it exists.
        for file in files:
            if file.startswith(name) and os.path.isfile(path := os.path.join(folder, "lib", file)):
                return path
    return None


def torchs_runtime() -> str | None:
    torch = package_folders("torch")
    if bundled := library_in(torch, "libamdhip64.so"):
        return bundled
    # AMD's ROCm 7 wheels keep the runtime in a package of its own, which only a ROCm torch loads.
    # It is loaded by its versioned name.
    if library_in(torch, "libtorch_hip.so"):
        return library_in(package_folders("_rocm_sdk_core"), "libamdhip64.so.")
    return None


def prefer_torchs_runtime() -> None:
    if path := torchs_runtime():
        _native.prefer_hip_runtime(path)
