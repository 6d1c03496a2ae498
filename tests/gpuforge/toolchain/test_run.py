import ctypes
import os
import shutil
import signal
import subprocess
from dataclasses import replace

import pytest

from gpuforge.toolchain import Toolchain, read_target, toolchain_for
from gpuforge.toolchain.needs import needs_of
from tests.support import GPUFORGE, ROOT

STREAMS = """#include <Python.h>
#include <sstream>
extern "C" int length() {
  std::ostringstream text;
  try { throw 1.5; } catch (double number) { text << number; }
  return text.str().size();
}
"""


def run(prefix, *words, **options):
    command = [*GPUFORGE, "run", "-p", prefix, *words]
    variables = os.environ | {"PYTHONPATH": str(ROOT), "CXX": "false"}
    return subprocess.run(
        command, env=variables, cwd=prefix.parent, capture_output=True, text=True, **options
    )


def test_other_toolchains_stay_out_and_only_a_build_is_told_of_a_gpu(environment, tmp_path):
    target = read_target(environment(cuda="12.8"), "h100")
    settings = {"CC": "cc", "CXX": "c++", "CUDA_HOME": "/cache/cuda", "PYTHONPATH": "/cache/startup"}
    toolchain = Toolchain(target, tmp_path, needs_of(target, ()), "", settings)
    users = {"PATH": "/usr/local/cuda-11.8/bin:/bin", "CPATH": "/x", "ROCM_PATH": "/x", "CFLAGS": "-DMINE"}
    variables = toolchain.variables(users, for_build=False)
    assert not variables.keys() & {"CPATH", "ROCM_PATH", "PYTHONPATH", "PREFIX"}
    assert variables["CFLAGS"] == "-DMINE"
    path = [
        "/cache/cuda/bin",
        f"{tmp_path}/first",
        f"{target.prefix}/bin",
        f"{tmp_path}/last",
        "/bin",
    ]
    assert variables["PATH"].split(":")[:5] == path
    in_conda = toolchain.variables(users | {"CONDA_BUILD_SYSROOT": "/x"})
    assert "CFLAGS" not in in_conda
    assert in_conda["PYTHONPATH"] == "/cache/startup"
    users["CUDA_INC_DIR"] = "/usr/local/cuda-11.8/include"
    assert ["CUDA_INC_DIR" in toolchain.variables(users, is_build) for is_build in (True, False)] == [
        False,
        True,
    ]


@pytest.mark.slow
@pytest.mark.extended
def test_command_has_its_own_status_input_and_signals(environment):
    prefix = environment()
    done = run(prefix, "python", "-c", "import sys; print(sys.prefix, input()); sys.exit(7)", input="typed")
    assert (done.returncode, done.stdout) == (7, f"{prefix} typed\n")
    assert run(prefix, "--", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE
    missing = run(prefix, "--", "no such program")
    assert missing.returncode == 2
    assert "is not a program" in missing.stderr
    if not shutil.which("hipcc"):
        assert "with --gpu" in run(prefix, "--", "hipcc", "k.hip").stderr


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.parametrize("libstdcxx", [25, 30])
def test_library_loads_without_the_cache_where_python_has_no_headers(
    environment, tmp_path, monkeypatch, libstdcxx
):
    monkeypatch.setattr("gpuforge.toolchain.needs._libstdcxx_number", lambda target: libstdcxx)
    target = replace(read_target(environment(), "none"), python_headers=tmp_path / "missing")
    (tmp_path / "a.cpp").write_text(STREAMS)
    script = "c++ -shared -fPIC a.cpp -o a.so && readelf -d a.so && nm -D --defined-only a.so"
    variables = toolchain_for(target).variables(os.environ)
    shown = subprocess.check_output(script, shell=True, cwd=tmp_path, env=variables, text=True)
    assert "PATH" not in shown
    assert "__cxa_throw" not in shown
    assert ("libstdc++.so" in shown) == (libstdcxx == 30)
    assert ctypes.CDLL(str(tmp_path / "a.so")).length() == 3


@pytest.mark.slow
@pytest.mark.extended
def test_nvcc_compiles_for_the_named_gpus_alone(environment, tmp_path):
    prefix = environment("nvidia_cuda_runtime_cu12-12.9.79.dist-info/METADATA")
    (tmp_path / "k.cu").write_text("__global__ void k(int* p) { *p = 1; }\n")
    own = " ".join(f"-gencode arch=compute_{number},code=sm_{number}" for number in (75, 80, 86, 90))
    script = f"nvcc --preprocess k.cu >k.ii && nvcc -c {own} k.cu && cuobjdump -lelf -lptx k.o"
    done = run(prefix, "--gpu", "a100,h100", "--", "sh", "-c", script)
    assert [line.split(".")[-2] for line in done.stdout.splitlines()] == ["sm_80", "sm_90"]
