"""Each build of moeferry-mpi, installed beside mpi4py and run under the real launchers."""

import os
import shutil

import pytest

from tests.support import DIST, run, run_library_tests

pytestmark = pytest.mark.slow

TOOLS = ["pytest", "numpy", "hypothesis", "ml_dtypes", "mpi4py"]


def create(prefix, *specs):
    """Not support.create: Open MPI's post-link scripts print into the JSON that it reads."""
    settings = {"CONDA_OVERRIDE_CUDA": "", "MAMBA_COMPILE_PYC": "false"}
    if bundle := os.environ.get("SSL_CERT_FILE"):
        settings["MAMBA_SSL_VERIFY"] = bundle
    channels = ["--override-channels", "-c", DIST, "-c", "conda-forge"]
    run("micromamba", "create", "--yes", "--prefix", prefix, *channels, *specs, env=settings)


@pytest.mark.parametrize(("mpi", "other"), [("openmpi", "mpich"), ("mpich", "openmpi")])
def test_groups_run_over_each_mpi(prefix, tmp_path, monkeypatch, mpi, other):
    create(prefix, f"moeferry-mpi=*=mpi_{mpi}_*", "python=3.12", *TOOLS)
    assert list(prefix.glob(f"conda-meta/mpi-*-{mpi}.json")), "the mpi mutex names another MPI"
    try:
        create(tmp_path / other, other)
        monkeypatch.setenv("OTHER_MPIEXEC", str(tmp_path / other / "bin/mpiexec"))
        files = ["test_group_transports.py", "test_group_mpi.py"]
        report = run_library_tests(prefix, tmp_path, "-k", "mpi-launcher or test_group_mpi", *files)
    finally:
        shutil.rmtree(tmp_path / other, ignore_errors=True)
    assert all(f"{name} ." in report for name in files), report
