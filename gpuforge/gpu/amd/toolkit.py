"""ROCm as conda-forge packages it, and as projects ask for it."""

import re
from pathlib import Path

from gpuforge.gpu.amd.hardware import FUNCTIONS
from gpuforge.gpu.toolkit import DefaultVariant, DetectionPatterns, Shim, Toolkit
from gpuforge.util.versions import Version, show

_TARGETS = "gfx908;gfx90a;gfx942;gfx1030;gfx1100;gfx1101;gfx1102;gfx1151;gfx1200;gfx1201"
_CLANG = "19"  # for ROCm 6, which has no compiler package of its own

_SHIM = Shim(
    description="HIP 6.2 headers",
    folder=Path(__file__).with_name("shim"),
    packages={
        "hip-devel": (
            "lib/cmake/hip/hip-config.cmake",
            "lib/cmake/hip/hip-config-version.cmake",
            "share/hip/version",
        ),
        "hipcc": ("bin/hipcc", "bin/hipconfig"),
    },
    releases=r"6\.\d+",
    default_release="6.3",
    runtime="hip-runtime-amd",
    headers_for="hip-devel",
    headers_from="triton ==3.3.1",
    headers_below="/triton/backends/amd/include/",
    headers_folder="hip/",
    newer_headers={"7.1": "triton ==3.6.0"},
)


def _packages(release: Version, platform: str) -> tuple[list[str], list[str]]:
    libraries = [f"{name} {show(release)}.*" for name in ("hip-runtime-amd", "hip-devel", "hipcc")]
    libraries.append(f"rocm-device-libs {release[0]}.*")
    if release >= (7, 0):
        return [f"hip-clang_{platform} {show(release)}.*"], [*libraries, f"rocm-core {show(release)}.*"]
    programs = ("clangxx", "clang-tools", "compiler-rt", "lld", "llvm-tools")
    return [f"{name} {_CLANG}.*" for name in programs], libraries


TOOLKIT = Toolkit(
    name="ROCm",
    version_keys=("rocm_version", "hip_compiler_version"),
    archs_key="rocm_archs",
    variants=(
        DefaultVariant(
            "rocm63", {"rocm_version": "6.3", "rocm_clang_version": _CLANG, "rocm_archs": _TARGETS}
        ),
        DefaultVariant(
            "rocm72",
            {
                "rocm_version": "7.2",
                "hip_compiler": "hip-clang",
                "hip_compiler_version": "7.2",
                "rocm_archs": f"{_TARGETS};gfx950",
            },
            optional=True,
        ),
    ),
    package_prefix="hip",
    compilers=("hipcc", "hip-clang", "hip-devel"),
    release_package="hip-runtime-amd",
    always_required=("hip-devel",),
    usual_cards=("MI300X",),
    file_tags=("rocm", "hip", "gfx"),
    library_words=("rocm", "hip", "rccl"),
    runtime_library="libamdhip64",
    torch_library="libtorch_hip.so",
    torch_version_name="hip",
    torch_archs_variable="PYTORCH_ROCM_ARCH",
    packages=_packages,
    shim=_SHIM,
    system_folder="/opt/rocm",
    function_releases=FUNCTIONS,
    expected_at={"/opt/rocm": "ROCM_PATH"},
    wheel_label="rocm{major}.{minor}",
    machine_libraries=r"lib(amdhip64|amd_\w+|hsa-runtime64|hip\w+|roc(?!ksdb)[\w-]+|rccl|MIOpen)\.so[.\d]*",
)

PATTERNS = DetectionPatterns(
    language="HIP",
    compiler="hipcc",
    source_ending=".hip",
    also_compiles=(".cu",),
    include=re.compile(rb'include\s*[<"]hip/'),
    cmake_packages=("hip", "HIP"),
    option_words=re.compile(r"(?i)(?<![a-z])(hip|rocm|amd(?!64)|gpu)"),
    programs=("clang", "clang++"),
    gpu_flags=re.compile(r"--offload-arch"),
    arch_names=re.compile(r"--offload-arch=(\S+)"),
    # 5 is HIP. Under gcc, rocThrust would take CUDA's side and ask for CUB.
    macros=("-D__HIPCC__", "-D__HIP_PLATFORM_AMD__", "-DTHRUST_DEVICE_SYSTEM=5"),
    cxx_compilers=("$BUILD_PREFIX/bin/clang++", "$ROCM_PATH/bin/hipcc"),
    run_time_compiler=("hipcc ${{ rocm_version }}.*",),
    switch_word="HIP|ROCM|GPU",
    extra_names=("rocm", "hip", "amd"),
    usual_folder=r"/opt/rocm[-0-9.]*(/hip\b)?",
    conda_folder="$ROCM_PATH",
    borrowed_endings=(".cu",),
    given=("hip",),
    openmp="llvm-openmp",
    set_variables=r"ROCM_(PATH|HOME|ARCHS)|HIP(CXX|FLAGS|_PATH|_PLATFORM|_CLANG_PATH)|(AMD)?GPU_TARGETS|GPU_ARCHS"
    r"|PYTORCH_ROCM_ARCH|HCC_AMDGPU_TARGET",
    plain_archs="$ROCM_ARCHS",
)
