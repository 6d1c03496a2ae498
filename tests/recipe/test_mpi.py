"""Each build of moeferry-mpi, installed beside mpi4py and run under the real launchers."""

import shutil

import pytest

from tests.support import create, extended, run_library_tests

pytestmark = pytest.mark.slow

TOOLS = ["pytest", "numpy", "hypothesis", "ml_dtypes", "mpi4py"]


@pytest.mark.parametrize(("mpi", "other"), [("openmpi", "mpich"), extended("mpich", "openmpi")])
def test_groups_run_over_each_mpi(prefix, tmp_path, monkeypatch, mpi, other):
    create("micromamba", prefix, f"moeferry-mpi=*=mpi_{mpi}_*", "python=3.12", *TOOLS)
    assert list(prefix.glob(f"conda-meta/mpi-*-{mpi}.json")), "the mpi mutex names another MPI"
    try:
        create("micromamba", tmp_path / other, other)
        monkeypatch.setenv("OTHER_MPIEXEC", str(tmp_path / other / "bin/mpiexec"))
        files = ["test_group_transports.py", "test_group_mpi.py"]
        report = run_library_tests(prefix, tmp_path, "-k", "mpi-launcher or test_group_mpi", *files)
    finally:
        shutil.rmtree(tmp_path / other, ignore_errors=True)
    assert all(f"{name} ." in report for name in files), report
