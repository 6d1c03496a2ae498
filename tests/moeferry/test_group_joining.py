"""How ranks find each other, with the built-in store and transport."""

import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import moeferry
from moeferry import Group

LAUNCHERS = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
]
REPORT = "import moeferry; print(moeferry.Group.from_env())"


@pytest.mark.parametrize("first", range(4))
def test_rank_and_size_come_from_the_innermost_launcher(job, first):
    outer = {name: "7" for pair in LAUNCHERS[first + 1 :] for name in pair}
    settings = [outer | dict(zip(LAUNCHERS[first], (rank, "2"), strict=True)) for rank in "01"]
    job.finish([job.spawn(sys.executable, "-c", REPORT, **env) for env in settings])
    assert job.output().splitlines() == [f"Group(rank={rank}, size=2, transport='shm')" for rank in (0, 1)]


@pytest.mark.parametrize(
    ("launcher", "tasks", "is_one_group"), [(2, "2", False), (3, "2", False), (2, "1", True), (0, "2", True)]
)
def test_slurms_steps_are_kept_apart_unless_another_launcher_spans_them(job, launcher, tasks, is_one_group):
    rank, size = LAUNCHERS[launcher]
    slurm = {"SLURM_JOB_ID": "77", "SLURM_STEP_NUM_TASKS": tasks, size: "2"}
    slurm["MOEFERRY_TIMEOUT"] = "60" if is_one_group else "1"
    ranks = [
        job.spawn(sys.executable, "-c", REPORT, **slurm, SLURM_STEP_ID=digit, **{rank: digit})
        for digit in "01"
    ]
    assert job.finish(ranks) == ([0, 0] if is_one_group else [1, 1]), job.output()
    assert job.output().count("of 2 did not join") == (0 if is_one_group else 2)


@pytest.mark.parametrize(
    ("env", "transport", "message"),
    [
        ({"RANK": ""}, "auto", "this process has no rank"),
        ({"WORLD_SIZE": ""}, "auto", "WORLD_SIZE is not set"),
        ({"RANK": "1st"}, "auto", "RANK is '1st'"),
        ({"RANK": "2"}, "auto", "rank 2 of size 2 is impossible"),
        ({"MOEFERRY_TIMEOUT": "0"}, "auto", "timeout must be more than 0"),
        ({"MOEFERRY_STORE": ""}, "auto", "set MOEFERRY_STORE"),
        ({"MOEFERRY_STORE": "file://relative"}, "auto", "write file:///absolute/path"),
        ({"MOEFERRY_STORE": "file:///dev/null/x"}, "auto", "cannot create /dev/null/x"),
        ({"MOEFERRY_JOB": "../up"}, "auto", "MOEFERRY_JOB"),
        ({}, "tcp", "transport must be auto, shm, rdma or mpi"),
        ({"MOEFERRY_TIMEOUT": "0.2"}, "shm", "rank 1 of 2 did not join"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, monkeypatch, env, transport, message):
    for name, value in (
        {"RANK": "0", "WORLD_SIZE": "2", "MOEFERRY_STORE": f"file://{tmp_path}"} | env
    ).items():
        monkeypatch.setenv(name, value)
    with pytest.raises((ValueError, moeferry.GroupError), match=message):
        Group.from_env(transport)


def in_threads(work, size=2):
    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(work, range(size)))


@pytest.mark.parametrize(
    ("name", "transport", "store"),
    [("rdma", "rdma", None), ("mpi", "mpi", None), ("rpc", "auto", "grpc://127.0.0.1:1")],
)
def test_a_missing_package_gets_its_install_line_and_no_fallback(tmp_path, advice, name, transport, store):
    if moeferry.plugins()[name].path:
        pytest.skip(f"moeferry-{name} is installed here")

    def join(rank):
        with pytest.raises(moeferry.PluginError, match=advice(f"moeferry-{name}")):
            Group(rank, 2, transport=transport, store=store or f"file://{tmp_path}")

    in_threads(join)


def test_ranks_that_ask_for_different_transports_all_hear_of_it(tmp_path):
    def join(rank):
        with pytest.raises(ValueError, match=r"rank 0 has .* shm, but rank 1 has .* auto"):
            Group(rank, 2, transport=("shm", "auto")[rank], store=f"file://{tmp_path}")

    in_threads(join)


def test_jobs_share_a_store_and_groups_follow_each_other(tmp_path):
    def work(index):
        job, rank = divmod(index, 2)
        seen = set()
        for _ in range(5):
            with Group(rank, 2, store=f"file://{tmp_path}", job=f"job{job}", timeout=60) as group:
                rows, _ = group.dispatch(np.full((1, 1), 10 * job + rank), np.array([[0, 1]]), 2)
                seen.add(tuple(rows[:, 0]))
        return seen

    assert in_threads(work, 4) == [{(0, 1)}, {(0, 1)}, {(10, 11)}, {(10, 11)}]
    assert not list(tmp_path.iterdir())


def test_one_rank_needs_no_store_and_a_closed_group_says_so():
    with Group(0, 1) as group:
        rows, handle = group.dispatch(np.ones((2, 3), np.float32), np.array([[0, 1], [1, -1]]), 2)
        assert group.combine(rows, handle).tolist() == [[2] * 3, [1] * 3]
        with Group(0, 1) as other, pytest.raises(ValueError, match="handle is from another group"):
            other.combine(rows, handle)
    with pytest.raises(ValueError, match="closed"):
        group.barrier()


def test_a_rank_cannot_be_taken_twice_and_a_killed_job_can_start_again(job):
    ranks = job.ranks(2, "shm", "forever")
    job.wait_for("running", 2)
    twin = job.rank(1, 2, "shm")
    assert job.finish([twin]) == [1] and "another process is already rank 1" in job.output(twin)
    for rank in ranks:
        rank.kill()
    job.finish(ranks)
    assert job.finish(job.ranks(2, "shm", "large")) == [0, 0], job.output()


def test_a_stalled_rank_is_named_at_the_timeout(job):
    job.rank(1, 2, "shm", "last_rank_stalls")
    waiting = job.rank(0, 2, "shm", "last_rank_stalls", MOEFERRY_TIMEOUT="5")
    assert job.finish([waiting]) == [1] and "rank 1 did not answer within 5 s" in job.output(waiting)


def test_ctrl_c_ends_a_wait(job):
    waiting, _ = job.ranks(2, "shm", "last_rank_stalls")
    job.wait_for("waiting", 1)
    waiting.send_signal(signal.SIGINT)
    assert job.finish([waiting]) == [-signal.SIGINT] and "KeyboardInterrupt" in job.output(waiting)


def test_a_store_that_is_removed_is_named(job):
    ranks = job.ranks(2, "shm", "forever")
    job.wait_for("running", 2)
    shutil.rmtree(job.folder / "store")
    assert job.finish(ranks) == [1, 1] and job.output().count("cannot find the store") == 2


def test_a_closed_groups_handle_is_refused_by_the_next():
    with Group(0, 1) as group:
        rows, handle = group.dispatch(np.ones((1, 1), np.float32), np.array([[0]]), 1)
    with Group(0, 1) as group, pytest.raises(ValueError, match="handle is from another group"):
        group.combine(rows, handle)


def test_a_forked_child_neither_ends_its_parents_lease_nor_prolongs_it(job):
    ranks = job.ranks(2, "shm", "forks", "forever")
    job.wait_for("running", 2)
    ranks[1].kill()
    assert job.finish(ranks[:1]) == [1] and "rank 1 died or left" in job.output(ranks[0])
