"""The SYCL plugin, on the CPU's OpenCL device. It is tested only where it has been built on request."""

import pytest

from tests.support import DIST, create, run_library_tests

pytestmark = pytest.mark.slow


@pytest.mark.skipif(not any(DIST.glob("*/moeferry-xpu-*")), reason="gpuforge build xpu has not been run")
def test_the_librarys_tests_pass_on_the_sycl_plugin(tmp_path, prefix, monkeypatch):
    create("micromamba", prefix, "moeferry-xpu", "intel-opencl-rt", "pytest", "hypothesis", "ml_dtypes")
    monkeypatch.setenv("ONEAPI_DEVICE_SELECTOR", "opencl:cpu")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(prefix / "etc/OpenCL/vendors"))
    run_library_tests(
        prefix, tmp_path, "-k", "xpu-on-cpu", "test_route.py", "test_rows.py", "test_arguments.py"
    )
