"""The whole path from a CMake project to an installed package, with the real compilers."""

import json
import re
from pathlib import Path

import pytest

from gpuforge.machines.detect import detect
from tests.support import GPUFORGE, ROOT, create, run, write_files

pytestmark = pytest.mark.slow


def gpu_code(root):
    artifacts = json.loads(run(*GPUFORGE, "audit", "--json", root / "dist", cwd=ROOT).stdout)["artifacts"]
    assert not [finding for artifact in artifacts for finding in artifact["findings"]]
    return sorted(
        " ".join(file["sass"] + file["gfx"])
        for artifact in artifacts
        for file in artifact["files"]
        if file["sass"] or file["gfx"]
    )


@pytest.mark.xdist_group("heat")
def test_an_ordinary_project_builds_verifies_and_installs_with_no_edits(heat, prefix):
    assert "sm_75 sm_80 sm_90 sm_100 sm_120" in gpu_code(heat)
    done = run(*GPUFORGE, "verify", "heat", "--gpu", "l4", "--driver", "13.0", "-C", heat, cwd=ROOT)
    assert "libheat.so has sm_80" in done.stdout
    chosen = create("micromamba", prefix, "heat-cuda", channels=(heat / "dist", "conda-forge"), driver="13.0")
    assert chosen["heat"]["build"].startswith("cuda130_")
    demo = run(prefix / "bin/heat-demo", status=None)
    if any(gpu.backend == "cuda" for gpu in detect().machine.gpus):
        assert (demo.returncode, demo.stdout.split(", ")[-1]) == (0, "total 1000\n"), demo.stderr
    else:  # it must load, and get as far as asking CUDA for a device
        assert (demo.returncode, demo.stdout) == (1, "")
        assert re.fullmatch(r"heat-demo: .*(CUDA driver version|no CUDA-capable device).*\n", demo.stderr)


@pytest.mark.extended
@pytest.mark.xdist_group("heat")
def test_its_two_toolkits_together_serve_every_machine(heat):
    run(*GPUFORGE, "build", "-C", heat, cwd=ROOT)
    assert gpu_code(heat) == [f"sm_{first} sm_80 sm_90 sm_100 sm_120" for first in (70, 75)]
    assert "All 3 machines" in run(*GPUFORGE, "verify", "-C", heat, cwd=ROOT).stdout


MIXED = """cmake_minimum_required(VERSION 3.24)
project(mixed VERSION 2.0 LANGUAGES CXX)
option(MIXED_HIP "" OFF)
include(CheckLanguage)
check_language(CUDA)
add_library(mixed host.cpp)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  target_sources(mixed PRIVATE kernel.cu)
  set_target_properties(mixed PROPERTIES CUDA_ARCHITECTURES native)
endif()
if(MIXED_HIP)
  enable_language(HIP)
  target_sources(mixed PRIVATE kernel.hip)
endif()
find_package(MPI REQUIRED)
target_link_libraries(mixed PRIVATE MPI::MPI_CXX ibverbs)
install(TARGETS mixed)
"""
HOST = """#include <infiniband/verbs.h>
#include <mpi.h>
int start(int* count) { return ibv_get_device_list(count) ? MPI_Init(nullptr, nullptr) : 1; }
"""
HIP = """#include <hip/hip_runtime.h>
__global__ void one(float* x) { x[threadIdx.x] = sinf(*x); }
"""


@pytest.mark.extended
def test_three_back_ends_get_the_variants_architectures_over_the_projects_own(tmp_path):
    files = {"host.cpp": HOST, "kernel.cu": "__global__ void one(float* x) { *x = 1; }", "kernel.hip": HIP}
    write_files(tmp_path, {"CMakeLists.txt": MIXED, **files})
    run(*GPUFORGE, "init", "-C", tmp_path, "--backends", "cpu,cuda,rocm", cwd=ROOT)
    run(*GPUFORGE, "build", "cpu", "cuda129", "rocm63", "-C", tmp_path, cwd=ROOT)
    amd, nvidia = gpu_code(tmp_path)
    assert "gfx942" in amd and nvidia == "sm_70 sm_80 sm_90 sm_100 sm_120"
    done = run(*GPUFORGE, "verify", "--json", "-C", tmp_path, cwd=ROOT, status=1)
    unmet = {result["machine"]: bool(result["unmet"]) for result in json.loads(done.stdout)["results"]}
    assert len(unmet) == 5 and [name for name in unmet if unmet[name]] == [
        "H100 on 13.0"
    ]  # cuda130 is not built


def test_a_python_extension_builds_and_imports(tmp_path):
    files = {
        "pyproject.toml": """build-system.requires = ["scikit-build-core"]
            build-system.build-backend = "scikit_build_core.build"
            project = { name = "tiny", version = "1.0" }""",
        "CMakeLists.txt": """cmake_minimum_required(VERSION 3.24)
            project(${SKBUILD_PROJECT_NAME} C)
            find_package(Python REQUIRED COMPONENTS Development.Module)
            Python_add_library(_native WITH_SOABI native.c)
            install(TARGETS _native DESTINATION tiny)""",
        "native.c": """#include <Python.h>
            static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native"};
            PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&module); }""",
        "src/tiny/__init__.py": "from . import _native",
    }
    write_files(tmp_path, files)
    run(*GPUFORGE, "init", "-C", tmp_path, cwd=ROOT)
    (built,) = json.loads(run(*GPUFORGE, "build", "--json", "-C", tmp_path, cwd=ROOT).stdout)["builds"]
    assert "imported tiny" in Path(built["log"]).read_text()
