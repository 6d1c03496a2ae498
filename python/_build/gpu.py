"""CMake's options for a GPU plugin: the toolkit, and the architectures."""

import os
import re
import shlex
from pathlib import Path

from _moeferry_toolkits import ToolkitError, archs
from _moeferry_toolkits.compilers import Compiler, dotted, find_compiler, hip_flags, output_of
from _moeferry_toolkits.gpus import Runtime, find_runtime, targets

ARCHS = "MOEFERRY_GPU_ARCHS"
CMAKE_WORDS = ("native", "all", "all-major")  # for this machine's GPUs, and for the variant files' lists
_VARIABLES = {"cuda": ("CUDAARCHS", "TORCH_CUDA_ARCH_LIST"), "rocm": ("PYTORCH_ROCM_ARCH",)}
_VARIANTS = Path(__file__).parent.parent / "variants"


def gpu_options(backend: str) -> tuple[dict[str, str], str]:
    """Also returns what they come to, in words."""
    compiler, runtime = find_compiler(backend), find_runtime(backend)
    if backend == "cuda":
        codes, source = choose_architectures(backend, compiler, runtime)
        options = {"CMAKE_CUDA_COMPILER": compiler.path, "CMAKE_CUDA_ARCHITECTURES": archs.for_cmake(codes)}
    elif runtime:
        codes, source = choose_architectures(backend, compiler, runtime)
        libraries = Path(runtime.path).parent
        clang, *flags = unwrap(compiler, codes[0]) if compiler.is_hipcc else [compiler.path]
        flags += [*hip_flags(compiler, codes), f"-L{libraries}", os.environ.get("HIPFLAGS", "")]
        options = {
            "CMAKE_HIP_ARCHITECTURES": archs.for_cmake(codes),
            "CMAKE_HIP_COMPILER": clang,
            "CMAKE_HIP_COMPILER_ROCM_ROOT": str(libraries.parents[libraries.name.endswith("-linux-gnu")]),
            "CMAKE_HIP_FLAGS": " ".join(flags),
            "CMAKE_HIP_PLATFORM": "amd",
            "MOEFERRY_ROCM_VERSION": dotted(runtime.version),
        }
    else:
        raise ToolkitError("there is no HIP runtime (libamdhip64) that loads")
    return options, f"{' '.join(codes)} (from {source}), with {compiler}"


def unwrap(hipcc: Compiler, code: str) -> list[str]:
    """CMake refuses hipcc, so this gives the clang that it runs, and the flags by which that finds ROCm."""
    said = output_of(
        hipcc.path, f"--offload-arch={code}", "-###", "-x", "hip", "-c", os.devnull, HIPCC_VERBOSE="1"
    )
    if not (found := re.search(r"(?m)^hipcc-cmd: (.+)", said)):
        raise ToolkitError(f"{hipcc.path} does not say which clang it runs for {code}")
    clang, *flags = shlex.split(found[1])
    return [clang, *(flag for flag in flags if re.match(r"--(rocm|hip)-[\w-]+=", flag))]


def choose_architectures(backend: str, compiler: Compiler, runtime: Runtime | None) -> tuple[list[str], str]:
    """Also returns where they come from."""
    gpus = runtime.gpus if runtime else []
    for name in (ARCHS, *_VARIABLES[backend]):
        value = os.environ.get(name, "").strip()
        if value in CMAKE_WORDS:
            gpus = gpus if value == "native" else []
            break
        if value and (codes := archs.parse(value, name).get(backend)):
            return codes, name
    if gpus:
        return targets(gpus), "this machine's GPUs"
    return _from_variants(
        backend, compiler, runtime.version if runtime and backend == "rocm" else compiler.version
    )


def _from_variants(backend: str, compiler: Compiler, version: tuple[int, ...]) -> tuple[list[str], str]:
    """The list of the nearest variant, less what this nvcc does not know."""
    lists = {}
    for path in sorted(_VARIANTS.glob("*.yaml")):
        values = dict(re.findall(r'(?m)^(\w+):\s+- "?(\d[^"\n]*|gfx[^"\n]*)', path.read_text("utf-8")))
        if (
            own := values.get("cuda_compiler_version" if backend == "cuda" else "rocm_version")
        ) and f"{backend}_archs" in values:
            lists[tuple(map(int, own.split(".")))] = values[f"{backend}_archs"], f"variants/{path.name}"
    if not lists:
        raise ToolkitError(f"there is no GPU here, and no list of architectures in {ARCHS}")
    text, source = lists[max((one for one in lists if one <= version), default=min(lists))]
    codes = archs.parse(text, source)[backend]
    if backend == "cuda":
        known = output_of(compiler.path, "--list-gpu-code").split()
        codes = [code for code in codes if code in known]
        codes += [code.replace("sm", "compute") for code in codes[-1:]]
    return codes, source
