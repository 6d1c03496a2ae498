"""What is particular to MPI: its one start and end in a process, its int counts, and its launchers."""

import os
import signal
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import moeferry

PRELUDE = f"""
import os, sys, time
sys.path.insert(0, {str(Path(__file__).parent)!r})
import moeferry
from moeferry import Group
RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])
"""
# Longer than a test waits, so a job that ends did not do so by sleeping or timing out.
FOREVER = 3600
MPI4PY = "from mpi4py import MPI"
OWNERS = pytest.mark.parametrize(
    "first", ["", pytest.param(MPI4PY, marks=pytest.mark.extended)], ids=["ours", "mpi4py"]
)


@pytest.fixture(autouse=True)
def plugin(job):
    if not (plugin := moeferry.plugins()["mpi"]).usable:
        pytest.skip(plugin.reason)
    pytest.importorskip("mpi4py")
    job.env["MOEFERRY_TIMEOUT"] = str(FOREVER)
    return plugin


def start(job, *parts, **options):
    return job.mpirun(2, sys.executable, "-uc", "\n".join(map(dedent, (PRELUDE, *parts))), **options)


def passes(job, *parts):
    assert job.finish([start(job, *parts, "print('passed')")]) == [0], job.output()
    assert job.output().count("passed") == 2, job.output()


def fails(job, *parts, **options):
    assert job.finish([start(job, *parts, **options)]) != [0], job.output()
    return job.output()


@pytest.mark.parametrize("first", ["", MPI4PY], ids=["ours", "mpi4py"])
def test_groups_in_turn_and_at_once_share_mpi_with_mpi4py(job, first):
    script = """
        from group_ranks import routings
        with Group.from_env() as group:
            assert group.transport == "mpi"
        from mpi4py import MPI
        theirs = MPI.COMM_WORLD.irecv()  # It would take any message of ours on that communicator.
        never_closed = Group.from_env()
        for _ in range(3):
            with Group.from_env("mpi") as group:
                routings(group)
                never_closed.barrier()
        MPI.COMM_WORLD.send(RANK, 1 - RANK)
        assert theirs.wait() == 1 - RANK
    """
    passes(job, first, script)


def test_probing_starts_nothing_and_the_program_may_finalise(job):
    script = """
        import mpi4py, pytest
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        assert moeferry.plugins()["mpi"].usable and not MPI.Is_initialized()
        MPI.Init()
        group = Group.from_env()
        MPI.Finalize()
        for call in (group.barrier, Group.from_env):
            with pytest.raises(moeferry.GroupError, match="MPI has been finalised"):
                call()
        group.close()
    """
    passes(job, script)


@pytest.mark.extended
def test_closed_groups_give_their_communicators_back(job):
    """MPICH has about 2,000."""
    passes(job, "for _ in range(2100): Group.from_env().close()")


def test_a_forked_child_that_exits_leaves_the_job_alone(job):
    script = """
        with Group.from_env() as group:
            if os.fork() == 0:
                sys.exit(3)
            os.wait()
            time.sleep(0.3 * RANK)  # The other rank waits long enough to look for a farewell.
            group.barrier()
    """
    passes(job, script)


@pytest.mark.extended
def test_more_than_2_gib_reach_one_peer(job):
    script = """
        import numpy as np
        tokens, hidden = 2051, 1 << 18
        # Rows that all differ, in little memory.
        x = np.lib.stride_tricks.sliding_window_view(np.arange(tokens + hidden - 1, dtype=np.float32), hidden)
        assert x.nbytes > 2**31
        own = x[:0] if RANK else x
        with Group.from_env() as group:
            rows, _ = group.dispatch(own, np.ones((len(own), 1), np.int32), 2)
        assert len(rows) == tokens * RANK and all(map(np.array_equal, rows, x))
    """
    passes(job, script)


@OWNERS
def test_an_exception_on_one_rank_ends_the_job(job, first):
    script = """
        group = Group.from_env()
        if RANK:
            raise KeyError("the cause")
        group.barrier()
    """
    assert "KeyError: 'the cause'" in fails(job, first, script)


def test_an_exception_ends_ranks_that_are_busy_elsewhere(job):
    assert "ZeroDivisionError" in fails(job, f"group = Group.from_env(); time.sleep({FOREVER} / RANK)")


def test_a_rank_that_leaves_is_named_at_once(job):
    script = """
        with Group.from_env() as group:
            if RANK == 0:
                group.barrier()
    """
    output = fails(job, script)
    assert "GroupError: rank 1 died or left" in output and "MPI_Comm_free" not in output


@OWNERS
def test_a_timeout_names_the_rank_and_ends_the_job_even_if_caught(job, first):
    script = f"""
        Group.from_env().close()
        group = Group.from_env(timeout=2)
        time.sleep({FOREVER} * RANK)
        try:
            group.barrier()
        except moeferry.GroupError as error:
            print(error)
    """
    assert "rank 1 did not answer within 2 s" in fails(job, first, script)


@OWNERS
def test_a_rank_that_never_joins_times_out(job, first):
    output = fails(job, first, f"time.sleep({FOREVER} * RANK); Group.from_env(timeout=1)")
    assert "GroupError: rank 1 did not answer within 1 s" in output


def test_ctrl_c_ends_a_wait(job):
    script = f"""
        group = Group.from_env()
        time.sleep({FOREVER} * RANK)
        import threading
        threading.Timer(0.5, print, [f"waiting as process {{os.getpid()}}."]).start()
        group.barrier()
    """
    launcher = start(job, script)
    os.kill(int(job.wait_for(r"waiting as process (\d+)\.", 1)[0]), signal.SIGINT)
    assert job.finish([launcher]) != [0] and "KeyboardInterrupt" in job.output(), job.output()


def test_a_group_must_be_the_whole_job(job):
    assert "rank 0 of 3 in the group, but rank 0 of 2" in fails(job, "Group(RANK, 3, transport='mpi')")


def test_the_other_launcher_is_refused_with_the_fix(job, plugin):
    if not (launcher := os.environ.get("OTHER_MPIEXEC")):
        pytest.skip("OTHER_MPIEXEC does not name the other MPI's launcher")
    other = "mpich" if plugin.built_with.startswith("Open MPI") else "openmpi"
    output = fails(job, "Group.from_env()", launcher=Path(launcher))
    assert f'conda install "moeferry-mpi=*=mpi_{other}_*"' in output
