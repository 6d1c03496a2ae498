"""On-demand plugins on a real GPU. They need nvcc, and moeferry-src or a source build."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROUND_TRIP = """
import cupy, moeferry, numpy as np, reference
from backends import CuPy
ids = np.random.default_rng(0).integers(-1, 64, (500, 4))
reference.assert_round_trip(CuPy(cupy), ids, 64, 8, 256, reference.FLOATS[1])
print(moeferry.plugins()["cuda"].path)
"""


@pytest.mark.gpu
@pytest.mark.parametrize("gpu", ["cupy"], indirect=True)
@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc to compile with")
def test_a_plugin_for_another_gpu_gives_an_error_then_a_compile_then_the_cache(gpu, python, tmp_path):
    arch = f"sm_{gpu.module.cuda.Device().compute_capability}"
    wrong = "sm_80" if arch[3] != "8" else "sm_90"
    packaged = python("-m", "moeferry", "compile", "--arch", wrong, MOEFERRY_CACHE=str(tmp_path / "other"))
    env = {
        "MOEFERRY_PLUGIN_PATH": str(Path(packaged.strip()).parent),
        "MOEFERRY_CACHE": str(tmp_path / "own"),
    }

    def process(jit):
        settings = os.environ | env | {"MOEFERRY_JIT": jit}
        command = [sys.executable, "-c", ROUND_TRIP]
        return subprocess.run(
            command, env=settings, cwd=Path(__file__).parent, capture_output=True, text=True
        )

    refused, compiled, cached = map(process, "010")
    assert f"cuda:0 is {arch}, but the plugin was built for {wrong}" in refused.stderr
    assert f"`python -m moeferry compile --backend cuda --arch {arch}`" in refused.stderr
    assert compiled.stderr.startswith("moeferry: compiling") and compiled.stderr.count("\n") == 1
    assert compiled.stdout.startswith(str(tmp_path / "own")), compiled.stderr
    assert (cached.stdout, cached.stderr) == (compiled.stdout, "")


@pytest.mark.gpu
def test_listing_the_plugins_leaves_it_to_a_cuda_runtime_to_load_the_driver(gpu, python, tmp_path):
    """Otherwise torch's profiler can crash as the process exits."""
    (tmp_path / "libmoeferry_cuda.so").touch()
    code = "import moeferry; print(moeferry.plugins()['cuda'].reason, open('/proc/self/maps').read())"
    said = python(
        "-c", code, MOEFERRY_PLUGIN_PATH=str(tmp_path), MOEFERRY_CACHE=str(tmp_path), MOEFERRY_JIT="0"
    )
    assert "to compile one for sm_" in said and "/libcuda.so" not in said
