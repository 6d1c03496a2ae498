"""ROCm as AMD's installer and AMD's wheels lay it out."""

import re
from pathlib import Path

from gpuforge.gpu.sdk import SdkLayout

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


def _folder_with(name: str, top: Path, patterns: tuple[str, ...]) -> Path:
    """Return the first of the folders that has the file, or else the usual one."""
    found = (path.parent for pattern in patterns for path in sorted(top.glob(f"{pattern}/{name}")))
    return next(found, top / patterns[0])


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""
