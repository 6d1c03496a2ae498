"""NVRTC, which compiles CUDA kernels as a program runs."""

import re
from collections.abc import Collection

from gpuforge.gpu.nvidia.archs import CudaArch
from gpuforge.gpu.vendor import RunTimeCompiler
from gpuforge.gpu.verdict import Verdict
from gpuforge.util.versions import Version, show

_GET_PTX, _GET_CUBIN = "nvrtcGetPTX", "nvrtcGetCUBIN"


def release(file_name: str) -> Version | None:
    """Return 12.9 for libnvrtc-builtins.so.12.9. The main library of all of CUDA 11 is named 11.2."""
    match = re.match(r"libnvrtc-builtins\.so\.(\d+)\.(\d+)", file_name)
    return (int(match[1]), int(match[2])) if match else None


def judge(calls: Collection[str], nvrtc: Version | None, gpu: CudaArch, driver: Version | None) -> Verdict:
    """Return the verdict on kernels that NVRTC compiles at run time.

    A cubin needs a driver of NVRTC's major version, and PTX needs one as new as NVRTC itself.
    """
    if driver is None:
        return Verdict("fails", "needs NVIDIA's driver, and there is none")
    makes_only_ptx = _GET_PTX in calls and _GET_CUBIN not in calls
    if nvrtc is None:
        if makes_only_ptx:
            return Verdict("unknown", "compiles PTX at run time, with an NVRTC of unknown version")
        return Verdict("ptx", "compiles its kernels at run time, with NVRTC")
    compiles = f"compiles {'PTX' if makes_only_ptx else 'its kernels'} at run time with NVRTC {show(nvrtc)}"
    needed = nvrtc if makes_only_ptx else (nvrtc[0], 0)
    if needed > driver:
        return Verdict("fails", f"{compiles}, which needs driver {show(needed)}, not {show(driver)}")
    if gpu.span.dropped and nvrtc >= gpu.span.dropped:
        return Verdict("fails", f"{compiles}, which has dropped {gpu}")
    return Verdict("ptx", compiles)


COMPILER = RunTimeCompiler("libnvrtc.so", (_GET_PTX, _GET_CUBIN), release, judge)
