import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from backends import Backend, CuPy, Torch
from gpu_on_cpu import GpuOnCpu
from group_jobs import Job
from hypothesis import HealthCheck, configuration, settings

import moeferry
from moeferry import _native

settings.register_profile(
    "repeatable", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("brief", settings.get_profile("repeatable"), max_examples=20)
settings.load_profile("repeatable")

GPUS = [pytest.param(name, marks=pytest.mark.gpu) for name in ("torch-cuda", "cupy")]
ON_CPU = {}  # DLPack's device type, for each plugin whose kernels run on the CPU here
if os.environ.get("ONEAPI_DEVICE_SELECTOR") == "opencl:cpu":
    ON_CPU["xpu-on-cpu"] = 14
elif os.environ.get("HIP_IS_EMULATED"):
    ON_CPU["hip-on-cpu"] = 10


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu: needs a CUDA GPU, and torch or CuPy")
    config.addinivalue_line("markers", "extended: a larger input or a second way, which CI leaves out")
    # Hypothesis keeps caches even with no database.
    home = tempfile.TemporaryDirectory()
    config.add_cleanup(home.cleanup)
    configuration.set_hypothesis_home_dir(home.name)


def make_backend(name: str) -> Backend:
    if name == "numpy":
        return Backend()
    if name in ON_CPU:
        return GpuOnCpu(ON_CPU[name])
    if name == "torch-cpu":
        return Torch(pytest.importorskip("torch"), "cpu")
    if not (cuda := moeferry.plugins()["cuda"]).usable:
        pytest.skip(cuda.reason)
    if name == "cupy":
        return CuPy(pytest.importorskip("cupy"))
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch was built without CUDA")
    return Torch(torch, "cuda")


@pytest.fixture(scope="session", params=["numpy", "torch-cpu", *GPUS, *ON_CPU])
def backend(request: pytest.FixtureRequest) -> Backend:
    return make_backend(request.param)


@pytest.fixture(scope="session", params=["numpy", *ON_CPU])
def in_host_memory(request: pytest.FixtureRequest) -> Backend:
    return make_backend(request.param)


@pytest.fixture(scope="session", params=GPUS)
def gpu(request: pytest.FixtureRequest) -> Backend:
    return make_backend(request.param)


@pytest.fixture
def python() -> Callable[..., str]:
    """Runs a new interpreter, for what is decided once in a process. Keywords set environment variables."""

    def run(*arguments: str, **variables: str) -> str:
        command = [sys.executable, *arguments]
        done = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, timeout=240
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request: pytest.FixtureRequest) -> str:
    """For the tests of moeferry.torch."""
    backend = make_backend(f"torch-{request.param}")
    backend.module.manual_seed(0)
    return request.param


@pytest.fixture
def job(tmp_path: Path) -> Iterator[Job]:
    job = Job(tmp_path)
    yield job
    job.stop()


@pytest.fixture
def advice() -> Callable[[str], str]:
    """What the error for a missing package must say: a conda package alone helps no wheel."""
    if "/moeferry.prefix/" in os.path.realpath(_native.library_path()):
        has_wheel = ("moeferry-cuda", "moeferry-rocm", "moeferry-xpu")
        return lambda package: (
            f"index that lists {package}" if package in has_wheel else f"{package} with conda"
        )
    in_wheel = _native.library_path().endswith("/moeferry/lib/libmoeferry.so")
    return lambda package: "this build left it out" if in_wheel else f"conda install {package}"
