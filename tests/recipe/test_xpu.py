"""The SYCL plugin, on the CPU's OpenCL device."""

import shutil

import pytest

from tests.support import DIST, GPUFORGE, ROOT, create, run, run_library_tests

pytestmark = [pytest.mark.slow, pytest.mark.extended]


def test_the_librarys_tests_pass_on_the_sycl_plugin(tmp_path, prefix, monkeypatch):
    dist = shutil.copytree(DIST, tmp_path / "dist")
    run(*GPUFORGE, "build", "xpu", "-o", dist, cwd=ROOT)
    specs = ["moeferry-xpu", "intel-opencl-rt", "pytest", "hypothesis", "ml_dtypes"]
    create("micromamba", prefix, *specs, channels=(dist, "conda-forge"))
    monkeypatch.setenv("ONEAPI_DEVICE_SELECTOR", "opencl:cpu")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(prefix / "etc/OpenCL/vendors"))
    run_library_tests(
        prefix, tmp_path, "-k", "xpu-on-cpu", "test_route.py", "test_rows.py", "test_arguments.py"
    )
