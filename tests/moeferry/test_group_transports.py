"""One suite over every transport and store that is installed and usable. Select one with -k."""

import os
import re
import signal
from pathlib import Path

import pytest

import moeferry


@pytest.fixture(params=["shm-folder", "shm-grpc", "rdma-folder", "mpi-launcher"])
def transport(request, job):
    transport, store = request.param.split("-")
    for name in (transport, "rpc") if store == "grpc" else (transport,):
        if not (plugin := moeferry.plugins()[name]).usable:
            pytest.skip(plugin.reason)
    if store == "grpc":
        job.master()
    return transport


@pytest.mark.parametrize("size", [pytest.param(2, marks=pytest.mark.extended), 4])
def test_ranks_equal_one_process(job, transport, size):
    ranks = job.ranks(size, transport, "routings", "types", "large", "disagreements", "rounds")
    assert not any(job.finish(ranks)), job.output()
    assert job.output().count(f"finished over {transport}") == size


def test_every_survivor_names_a_killed_rank_and_nothing_is_left(job, transport):
    before = set(Path("/dev/shm").glob("*moeferry*"))
    ranks = job.ranks(2 if transport == "mpi" else 4, transport, "forever")
    victim = job.wait_for(r"running as process (\d+)", 2 if transport == "mpi" else 4)[0]
    os.kill(int(victim), signal.SIGKILL)
    assert all(job.finish(ranks)), job.output()
    if transport != "mpi":  # There, the launcher ends the job.
        for survivor in ranks[1:]:
            assert re.search(r"GroupError: ranks? 0[, \d]* died or left", job.output(survivor)), job.output()
    assert set(Path("/dev/shm").glob("*moeferry*")) == before


@pytest.mark.gpu
def test_gpu_arrays_pass_through_the_host(job):
    if not (cuda := moeferry.plugins()["cuda"]).usable:
        pytest.skip(cuda.reason)
    for library in ("torch", "cupy"):
        pytest.importorskip(library)
    assert job.finish(job.ranks(2, "shm", "gpu_arrays")) == [0, 0], job.output()
