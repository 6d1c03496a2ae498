"""Asks NVIDIA's driver and the HIP runtime for their GPUs. It needs no toolkit, and makes no context."""

import ctypes
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_DRIVER = "libcuda.so.1"
_CAPABILITY = 75, 76  # the driver's attributes for its major and minor
_PROPERTIES_SIZE, _ARCH_NAME_AT = 1472, 1160  # of hipDeviceProp_tR0600


class Runtime(NamedTuple):
    version: tuple[int, ...]
    gpus: list[str]  # by device number
    path: str = ""


def find_runtime(backend: str, preferred_hip: str | None = None, quick: bool = False) -> Runtime | None:
    """With `quick`, NVIDIA's driver is asked only if this process has it already."""
    try:
        return _cuda(quick) if backend == "cuda" else _hip(preferred_hip)
    except OSError:  # it is not there, or does not load
        return None


def _cuda(quick: bool) -> Runtime | None:
    """Never loads the driver into this process: that is left to a CUDA runtime. Loading it earlier changes
    the order of exit handlers, and a process that has used torch's profiler can then crash as it exits."""
    with suppress(OSError):
        if (found := _ask(ctypes.CDLL(_DRIVER, os.RTLD_NOLOAD))).gpus or quick:
            return found
    if quick:
        return None
    import subprocess  # slow to load

    words = subprocess.run(
        [sys.executable, "-I", "-S", __file__], capture_output=True, text=True
    ).stdout.split()
    return Runtime(tuple(map(int, words[:2])), words[2:]) if words else None


def _ask(driver: ctypes.CDLL) -> Runtime:
    value = ctypes.c_int()

    def ask(function: str, *arguments: int) -> int:
        return 0 if getattr(driver, function)(ctypes.byref(value), *arguments) else value.value

    devices = [ask("cuDeviceGet", index) for index in range(ask("cuDeviceGetCount"))]
    gpus = [
        "sm_{}{}".format(*(ask("cuDeviceGetAttribute", part, one) for part in _CAPABILITY)) for one in devices
    ]
    version = ask("cuDriverGetVersion")
    return Runtime((version // 1000, version % 1000 // 10), gpus)


def rocm_roots() -> list[Path]:
    if named := os.environ.get("ROCM_PATH"):
        return [Path(named)]
    programs = filter(None, map(shutil.which, ("hipcc", "amdclang++", "clang++")))
    on_path = [Path(program).resolve().parent.parent for program in programs]
    return list(dict.fromkeys([*on_path, Path(sys.prefix), Path("/opt/rocm"), Path("/usr")]))


def _hip(preferred: str | None) -> Runtime | None:
    """A process can hold one runtime: that which it has loaded, or else that which torch will load."""
    loaded = re.search(r"(?m) (/.*/libamdhip64\.so[^/]*)$", os.fsdecode(Path("/proc/self/maps").read_bytes()))
    folders = (
        folder
        for root in rocm_roots()
        for name in ("lib", "lib64", "lib/*-linux-gnu")
        for folder in root.glob(name)
    )
    installed = (str(path) for folder in folders for path in sorted(folder.glob("libamdhip64.so*")))
    if not (path := loaded[1] if loaded else preferred or next(installed, None)):
        return None
    hip, version, count = ctypes.CDLL(path), ctypes.c_int(), ctypes.c_int()
    hip.hipRuntimeGetVersion(ctypes.byref(version))
    gpus = []
    if hasattr(hip, "hipGetDevicePropertiesR0600") and not hip.hipGetDeviceCount(ctypes.byref(count)):
        for device in range(count.value):
            hip.hipGetDevicePropertiesR0600(
                properties := ctypes.create_string_buffer(_PROPERTIES_SIZE), device
            )
            gpus.append(properties.raw[_ARCH_NAME_AT:].partition(b"\0")[0].decode())
    return Runtime((version.value // 10**7, version.value // 10**5 % 100), gpus, os.path.realpath(path))


def targets(gpus: list[str]) -> list[str]:
    """What to compile for. Without its features, AMD code serves every setting of them."""
    return sorted({gpu.partition(":")[0] for gpu in gpus})


if __name__ == "__main__":
    (library := ctypes.CDLL(_DRIVER)).cuInit(0)
    answer = _ask(library)
    print(*answer.version, *answer.gpus)
