"""Compiles a GPU plugin into the cache, with one command: it needs no CMake."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from _moeferry_toolkits import BadSetting, ToolkitError
from _moeferry_toolkits.compilers import (
    FOR_AMD,
    Compiler,
    dotted,
    find_compiler,
    hip_flags,
    how_to_install,
    output_of,
)
from _moeferry_toolkits.gpus import Runtime, find_runtime
from moeferry import _hip, _native
from moeferry._jit.cache import GET_SOURCES, Cache, Entry, read_sources

_OUTPUT = "partial"
# The compilers read these themselves.
_VARIABLES = (
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "HIPCC_COMPILE_FLAGS_APPEND",
    "HIPCC_LINK_FLAGS_APPEND",
    "CPATH",
)


def compile_plugin(backend: str, codes: list[str], for_here: bool) -> Entry:
    """Without `for_here` it may be for another machine, and NVIDIA's driver is not asked."""
    if not (sources := read_sources()):
        raise ToolkitError(f"the plugin's sources are not installed; run {GET_SOURCES}")
    try:
        compiler = find_compiler(backend)
    except ToolkitError as error:
        raise ToolkitError(f"{error}; {how_to_install(backend)}") from None
    runtime = find_runtime(backend, _hip.torchs_runtime()) if for_here or backend == "rocm" else None
    if backend == "cuda":
        flags, host = _nvcc_flags(compiler, codes, runtime)
        version, built_with = compiler.version[:2], f"CUDA {dotted(compiler.version)}"
    elif runtime:
        flags, host = _clang_flags(compiler, codes, runtime), ""
        version, built_with = (
            runtime.version,
            f"ROCm {dotted(runtime.version)} (clang {dotted(compiler.version)})",
        )
    else:
        raise ToolkitError(
            f"there is no HIP runtime (libamdhip64) that loads; set ROCM_PATH, or {how_to_install(backend)}"
        )
    command = [compiler.path, "-std=c++17", "-O3", "-shared", "-Iinclude", "-o", _OUTPUT, *flags]
    command += ["-x", "cu" if backend == "cuda" else "hip", "main.cu"]
    macros = {"VERSION": _native.version(), "BUILT_WITH": built_with, "ARCHITECTURES": " ".join(codes)}
    main = "".join(f"#define MOEFERRY_{name} {json.dumps(value)}\n" for name, value in macros.items())
    cache = Cache(backend, sources)

    def make(folder: Path) -> Path:
        print(
            f"moeferry: compiling the {backend} plugin for {' '.join(codes)} with {compiler}, once, into "
            f"{cache.folder}",
            file=sys.stderr,
            flush=True,
        )
        for name, data in {**sources, "main.cu": f'{main}#include "gpu/plugin.cu"\n'.encode()}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        _run(command, folder, cache.folder / f"{backend}.log")
        return folder / _OUTPUT

    key = [command, compiler.banner, host, [os.environ.get(name) for name in _VARIABLES]]
    return cache.obtain(key, codes, version, make)


def _own_flags(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise BadSetting(f"{variable} cannot be split into words ({error}); correct its quotes") from None


def _nvcc_flags(nvcc: Compiler, codes: list[str], driver: Runtime | None) -> tuple[list[str], str]:
    """Also returns what the host compiler says of its version."""
    if driver and nvcc.version[0] > driver.version[0]:
        raise ToolkitError(
            f"the driver runs CUDA {dotted(driver.version)}, and {nvcc} is too new for it; "
            f"set CUDA_HOME to a CUDA {driver.version[0]} toolkit"
        )
    flags = [f"-gencode=arch=compute_{code.partition('_')[2]},code={code}" for code in codes]
    flags += [
        "-Wno-deprecated-gpu-targets",
        "-Xcompiler=-fPIC,-fvisibility=hidden",
        "-Xlinker=--exclude-libs=ALL",
    ]
    host = os.environ.get("CUDAHOSTCXX")
    flags += [f"-ccbin={host}"] if host else []
    return flags + _own_flags("CUDAFLAGS"), output_of(host or os.environ.get("CXX") or "g++", "--version")


def _clang_flags(clang: Compiler, codes: list[str], runtime: Runtime) -> list[str]:
    flags = [
        "-fPIC",
        "-fvisibility=hidden",
        *(f"--offload-arch={code}" for code in codes),
        *hip_flags(clang, codes),
    ]
    # The runtime in use may be torch's, and not the toolkit's.
    flags += ["-no-hip-rt", "-Xlinker", runtime.path, "-Xlinker", f"-rpath={Path(runtime.path).parent}"]
    return flags + _own_flags("HIPFLAGS")


def _run(command: list[str], folder: Path, log: Path) -> None:
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | FOR_AMD | {"TMPDIR": "."},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode or not (folder / _OUTPUT).exists():
        log.write_text(f"{shlex.join(command)}\n{done.stdout}")
        first = re.search(r"(?im)^.*(error|fatal).*$", done.stdout)
        raise ToolkitError(
            f"{Path(command[0]).name} failed ({first[0][:300] if first else f'status {done.returncode}'}); "
            f"see {log}, and check that this toolkit knows the architecture and the host's compiler"
        )
