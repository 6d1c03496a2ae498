"""doctor's verdicts beside what really happens when each library launches a kernel."""

import json
import shutil
import sys

import pytest

from tests.support import GPUFORGE, ROOT, run

SOURCE = """
__global__ void kernel(int* out) { *out = 42; }
extern "C" int launch() {
  int *device, value = 0;
  cudaMalloc(&device, sizeof value);
  kernel<<<1, 1>>>(device);
  if (const int error = cudaGetLastError()) return error;
  cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost);
  return value;
}
"""
LAUNCH = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).launch())"


def doctor(prefix):
    return json.loads(run(*GPUFORGE, "doctor", "--json", "--prefix", prefix, cwd=ROOT, status=None).stdout)


@pytest.mark.slow
def test_verdicts_match_real_launches(tmp_path):
    (tmp_path / "pyvenv.cfg").touch()
    gpus = doctor(tmp_path)["machine"]["gpus"]
    if len(gpus) != 1 or not gpus[0].startswith("sm_") or not shutil.which("nvcc"):
        pytest.skip("it needs one kind of NVIDIA GPU, and nvcc on PATH")
    site, own = tmp_path / "lib/python3/site-packages", gpus[0]
    codes = {"native": own, "ptx": "compute_75", "fails": "sm_80" if own[3] != "8" else "sm_90"}
    (tmp_path / "kernel.cu").write_text(SOURCE)
    for name, code in codes.items():
        (info := site / f"{name}-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "RECORD").write_text(f"{name}.so,,\n")
        target = f"-gencode=arch=compute_{code.partition('_')[2]},code={code}"
        run("nvcc", "-shared", "-Xcompiler=-fPIC", target, tmp_path / "kernel.cu", "-o", site / f"{name}.so")

    def launches(name, **env):
        return run(sys.executable, "-c", LAUNCH, site / f"{name}.so", env=env).stdout == "42\n"

    def happens(name):
        return (
            "native"
            if launches(name, CUDA_DISABLE_PTX_JIT="1", CUDA_CACHE_DISABLE="1")
            else "ptx"
            if launches(name)
            else "fails"
        )

    verdicts = {package["name"]: package["verdict"] for package in doctor(tmp_path)["packages"]}
    assert verdicts == {name: happens(name) for name in codes} == {name: name for name in codes}
