"""Finds nvcc, hipcc or clang."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from _moeferry_toolkits import ToolkitError
from _moeferry_toolkits.gpus import rocm_roots

FOR_AMD = {"HIP_PLATFORM": "amd"}  # hipcc would otherwise hand over to any nvcc that it finds
_IN_ROCM = ("lib/llvm/bin/clang++", "llvm/bin/clang++", "bin/amdclang++", "bin/hipcc")
# Each part's conda, apt and dnf packages.
_PACKAGES = {
    "cuda": ("cuda-nvcc cuda-cudart-static", "nvidia-cuda-toolkit", "cuda-toolkit"),
    "rocm": ("hip-runtime-amd clangxx clang-tools compiler-rt lld llvm-tools", "hipcc", "rocm-hip-devel"),
    "torch": ("pytorch", "python3-torch", "python3-torch"),
    "rpc": (
        "libgrpc libprotobuf zlib",
        "libgrpc++-dev libprotobuf-dev protobuf-compiler-grpc",
        "grpc-devel grpc-plugins",
    ),
    "rdma": ("rdma-core", "libibverbs-dev", "rdma-core-devel"),
    "mpi": ("openmpi", "libopenmpi-dev", "openmpi-devel"),
}


class Compiler(NamedTuple):
    path: str
    version: tuple[int, ...]
    banner: str  # all that it says of its version

    def __str__(self) -> str:
        return f"{Path(self.path).name} {dotted(self.version)}"

    @property
    def is_hipcc(self) -> bool:
        return Path(self.path).name == "hipcc"


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def how_to_install(part: str) -> str:
    return "if it is missing, run `conda install {}`, `apt install {}` or `dnf install {}`".format(
        *_PACKAGES[part]
    )


def output_of(*command: str, **variables: str) -> str:
    """Nothing if it fails."""
    try:
        done = subprocess.run(
            command,
            env={**os.environ, **FOR_AMD, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError:
        return ""
    return "" if done.returncode else done.stdout


def find_compiler(backend: str) -> Compiler:
    """A toolkit that a variable names is the only one tried."""
    variable = "CUDA_HOME" if backend == "cuda" else "ROCM_PATH"
    named = os.environ.get(variable)
    if backend == "rocm":
        # The ROCm 6 that conda-forge has is a runtime alone, for which any clang will do.
        places = [
            *(root / name for root in rocm_roots() for name in _IN_ROCM),
            *(root / "bin/clang++" for root in rocm_roots()),
        ]
        candidates = [*map(str, places), "clang++"]
    elif named:
        candidates = [f"{named}/bin/nvcc"]
    else:
        candidates = ["nvcc", f"{sys.prefix}/bin/nvcc", "/usr/local/cuda/bin/nvcc"]
    if not (path := next(filter(None, map(shutil.which, candidates)), None)):
        where = f"in {variable} ({named})" if named else f"on PATH, and {variable} is not set"
        raise ToolkitError(f"there is no {'nvcc' if backend == 'cuda' else 'hipcc or clang++'} {where}")
    banner = output_of(path, "--version")
    if not (found := re.search(r"(?:, V|clang version )(\d+(\.\d+)+)", banner)):
        raise ToolkitError(f"`{path} --version` fails")
    return Compiler(str(Path(path).absolute()), tuple(map(int, found[1].split("."))), banner)


def hip_flags(compiler: Compiler, codes: list[str]) -> list[str]:
    # Every runtime from ROCm 6 on reads code objects of version 5, but generic targets need 6.
    flags = [f"-mcode-object-version={6 if 'generic' in ' '.join(codes) else 5}"]
    for root in rocm_roots():
        if (root / "include/hip/hip_runtime.h").exists():
            return flags if compiler.is_hipcc else [*flags, f"--rocm-path={root}"]
    return [*flags, "-nogpuinc", "-nogpulib"]  # the kernels need neither headers nor device libraries
