"""CUDA as conda-forge packages it, and as projects ask for it."""

import re
from pathlib import Path

from gpuforge.gpu.nvidia.hardware import NEWEST_GCC
from gpuforge.gpu.nvidia.wheels import library_wheel
from gpuforge.gpu.toolkit import DefaultVariant, DetectionPatterns, Toolkit
from gpuforge.util.versions import Version, show

_FROM_AMPERE = "80-real;90-real;100-real;120"


def _packages(release: Version, platform: str) -> tuple[list[str], list[str]]:
    pin = f"cuda-version {show(release)}.*"
    programs = [pin, f"cuda-nvcc_{platform} {show(release)}.*", "cuda-cuobjdump"]
    return programs, [pin, "cuda-profiler-api"]


TOOLKIT = Toolkit(
    name="CUDA",
    version_keys=("cuda_compiler_version",),
    archs_key="cuda_archs",
    variants=(
        DefaultVariant("cuda129", {"cuda_compiler_version": "12.9", "cuda_archs": f"70-real;{_FROM_AMPERE}"}),
        DefaultVariant(
            "cuda130",
            {"cuda_compiler_version": "13.0", "cuda_archs": f"75-real;{_FROM_AMPERE}"},
            optional_with_torch=True,
        ),
    ),
    package_prefix="cuda-",
    compilers=("cuda-nvcc", "nvcc"),
    release_package="cuda-version",
    package_forms=("cuda-{}",),
    usual_cards=("A100", "H100"),
    file_tags=("cuda", "cu", "sm"),
    library_words=("cuda", "cupy", "nccl", "libcu(?!rl)"),
    runtime_library="libcudart",
    runtimes_share_state=True,  # the driver holds it
    runtime_wheel="nvidia-cuda-runtime",
    release_wheels=("nvidia-cuda-runtime", "nvidia-cuda-nvrtc", "nvidia-cuda-cupti", "nvidia-nvjitlink"),
    torch_library="libtorch_cuda.so",
    torch_build="cuda",
    torch_version_name="cuda",
    torch_archs_variable="TORCH_CUDA_ARCH_LIST",
    torch_headers={
        "cuda-nvrtc-dev": "nvrtc.h",
        "cuda-nvtx-dev": "nvtx3",
        "libcublas-dev": "cublas_v2.h",
        "libcusolver-dev": "cusolverDn.h",
        "libcusparse-dev": "cusparse.h",
    },
    installed_folders=("nvidia/*", "targets/*-linux"),
    packages=_packages,
    wheel_prefixes=("nvidia-", "jax-"),
    static_runtimes={"cuda-cudart-static": b"/cudart.shm."},
    expected_at={"/usr/local/cuda": "CUDA_HOME"},
    program_shims=(Path(__file__).with_name("nvidia-smi.sh"),),
    wheel_label="cu{major}{minor}",
    library_wheel=library_wheel,
)

PATTERNS = DetectionPatterns(
    language="CUDA",
    compiler="nvcc",
    source_ending=".cu",
    also_compiles=(".hip",),
    include=re.compile(rb'include\s*[<"]cuda(_runtime\w*)?\.h'),
    cmake_packages=("CUDA", "CUDAToolkit"),
    option_words=re.compile(r"(?i)cuda|nvidia|nvcc|(?<![a-z])gpu"),
    programs=("nvcc",),
    gpu_flags=re.compile(r"-gencode|--generate-code|-arch\b|--gpu-architecture"),
    arch_names=re.compile(r"(?<![\w/])(?:sm|(?<!arch=)compute)_\d+[af]?(?![\w./])"),
    macros=(
        "-D__CUDACC__",
        "-D__NVCC__",
        "-D__CUDACC_VER_MAJOR__=12",
        "-D__CUDACC_VER_MINOR__=9",
        "-include",
        "cuda_runtime.h",
    ),
    compiler_headers=(
        *(
            f"cuda_{part}*.h"
            for part in ("awbarrier", "bf16", "device_runtime", "fp", "occupancy", "pipeline")
        ),
        *(f"{part}_{kind}.h" for part in ("device", "driver", "vector") for kind in ("functions", "types")),
        *("builtin_types.h", "cooperative_groups*", "crt/*", "cuComplex.h", "cudaTypedefs.h", "mma.h"),
        *("device_launch_parameters.h", "library_types.h", "math_constants.h", "sm_*_intrinsics.h"),
    ),
    device_link_flags=("-rdc=true", "--relocatable-device-code=true", "-dc", "--device-c"),
    run_time_compiler=("cuda-nvcc ${{ cuda_compiler_version }}.*",),
    switch_word="CUDA|GPU",
    extra_names=("cuda", "gpu", "nvidia"),
    usual_folder=r"/(usr/local|opt)/cuda[-0-9.]*",
    conda_folder="$CUDA_HOME",
    given=("cuda", "cudatoolkit", "cudart_static", "toolkit"),
    set_variables=r"CUDA_(HOME|PATH|ROOT|DIR|INSTALL_PATH|TOOLKIT_ROOT_DIR|ARCHS)|CUDA(CXX|ARCHS)"
    r"|TORCH_CUDA_ARCH_LIST|FORCE_CUDA",
    plain_archs="${CUDA_ARCHS//-real/}",
    torch_archs="$TORCH_CUDA_ARCH_LIST",
)


def newest_gcc(cuda: Version) -> int | None:
    """Return the newest gcc that this CUDA accepts. Releases after the table's last row are not judged."""
    if not min(NEWEST_GCC) <= cuda <= max(NEWEST_GCC):
        return None
    return NEWEST_GCC[max(row for row in NEWEST_GCC if row <= cuda)]
