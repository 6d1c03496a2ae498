"""ROCm as AMD's installer and AMD's wheels lay it out."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpuforge.gpu.sdk import InstalledSdk, SdkLayout
from gpuforge.util.cache import cache_folder

_USUAL_FOLDER = Path("/opt/rocm")
_ROCM_VERSION, _HIP_VERSION = ".info/version", "share/hip/version"
_COMPILERS = ("lib/llvm/bin", "llvm/bin")
_DEVICE_LIBRARIES = ("amdgcn/bitcode", "lib/llvm/amdgcn/bitcode", "lib/llvm/lib/clang/*/lib/amdgcn/bitcode")


def read_sdk(folder: Path) -> SdkLayout | None:
    """Return the layout of the ROCm in a folder, or None if no version file there shows one.

    Its release is HIP's, since the two numbers have parted: ROCm 10.1 has HIP 7.16.
    """
    rocm = re.match(r"(\d+)\.(\d+)[.\d]*", _text(folder / _ROCM_VERSION))
    hip = re.search(r"(?s)HIP_VERSION_MAJOR=(\d+).*HIP_VERSION_MINOR=(\d+)", _text(folder / _HIP_VERSION))
    if not (numbers := hip or rocm):
        return None
    compilers = _folder_with("clang++", folder, _COMPILERS)
    device_libraries = _folder_with("ocml.bc", folder, _DEVICE_LIBRARIES)
    has_part = {
        "compiler": (compilers / "clang++").is_file(),
        "device libraries": (device_libraries / "ocml.bc").is_file(),
        "HIP headers": (folder / "include/hip/hip_runtime.h").is_file(),
        "HIP runtime": any(path.is_file() for path in folder.glob("lib/libamdhip64.so*")),
    }
    return SdkLayout(
        folder=folder,
        release=(int(numbers[1]), int(numbers[2])),
        version=rocm[0] if rocm else f"{numbers[1]}.{numbers[2]}",
        version_file=_ROCM_VERSION if rocm else _HIP_VERSION,
        compilers=compilers,
        device_libraries=device_libraries,
        lacks=tuple(part for part, is_there in has_part.items() if not is_there),
    )


def find_sdks(import_path: Sequence[Path]) -> list[InstalledSdk]:
    """Return the ROCm of AMD's wheels in an environment, and then those of this machine."""
    return [*_in_wheels(import_path), *_on_machine()]


def _in_wheels(import_path: Sequence[Path]) -> Iterator[InstalledSdk]:
    """Yield the ROCm of rocm-sdk-devel, or else of rocm-sdk-core, which has a compiler but few headers."""
    core = next((folder for site in import_path for folder in _wheel_folders(site, "core")), None)
    if not core or not (layout := read_sdk(core)):
        return
    site = core.parent
    versions = (record.stem.partition("-")[2] for record in site.glob("rocm_sdk_core-*.dist-info"))
    requirement = f"rocm[libraries,devel]=={next(versions, layout.version)}"
    how_to_complete = f"Install '{requirement}' from the index that has your ROCm, and run `rocm-sdk init`."
    # This wheel holds an archive, which AMD's tool unpacks into the environment and then deletes.
    if any(site.glob("rocm_sdk_devel/_devel.tar*")):
        layout = replace(layout, lacks=("unpacked rocm-sdk-devel",))
        how_to_complete = "Run `rocm-sdk init` in the environment."
    else:
        layout = next(filter(None, map(read_sdk, _wheel_folders(site, "devel"))), layout)
    libraries = tuple(folder / "lib" for folder in (core, *_wheel_folders(site, "libraries")))
    yield InstalledSdk(layout, True, "pip has installed it", libraries, how_to_complete)


def _wheel_folders(site: Path, part: str) -> list[Path]:
    return sorted(folder.parent for folder in site.glob(f"_rocm_sdk_{part}*/lib"))


def _on_machine() -> Iterator[InstalledSdk]:
    """Yield each ROCm that ROCM_PATH, the hipcc on PATH or AMD's usual folders lead to."""
    named, hipcc = os.environ.get("ROCM_PATH"), shutil.which("hipcc")
    places = [(Path(named).expanduser(), "ROCM_PATH names it")] if named else []
    if hipcc:
        places.append((Path(hipcc).resolve().parent.parent, "its hipcc is on PATH"))
    versioned = _USUAL_FOLDER.parent.glob(f"{_USUAL_FOLDER.name}-*")
    newest_first = sorted(versioned, key=lambda path: [*map(int, re.findall(r"\d+", path.name))])[::-1]
    places += [(folder, "AMD's installer has put it there") for folder in (_USUAL_FOLDER, *newest_first)]
    seen = set()
    for number, (place, found_by) in enumerate(places):
        folder = Path(os.path.realpath(place))
        if folder in seen or _has_another_layout(folder) or not (layout := read_sdk(folder)):
            continue
        seen.add(folder)
        libraries = [folder / "lib"]
        # An update of ROCm removes the folder, and moves this link to the next one.
        if folder != _USUAL_FOLDER and folder == _USUAL_FOLDER.resolve():
            libraries.append(_USUAL_FOLDER / "lib")
        how_to_complete = f"Have AMD's package rocm-hip-sdk {layout.version} installed there."
        is_named = bool(named) and number == 0
        yield InstalledSdk(layout, False, found_by, tuple(libraries), how_to_complete, is_named)


def _has_another_layout(folder: Path) -> bool:
    """Return whether a folder is a distribution's, conda's, or the toolchain of `gpuforge run` itself."""
    is_toolchain = folder.is_relative_to(cache_folder() / "tools")
    is_condas = os.path.isdir(folder / "conda-meta")  # noqa: PTH112 (it may be unreadable)
    return is_toolchain or is_condas or folder == Path("/usr")


def _folder_with(name: str, top: Path, patterns: tuple[str, ...]) -> Path:
    """Return the first of the folders that has the file, or else the usual one."""
    found = (path.parent for pattern in patterns for path in sorted(top.glob(f"{pattern}/{name}")))
    return next(found, top / patterns[0])


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""
