"""What test_rdma.py runs in its guest: rdma_cases.py GROUP_RANKS CASE...

Ranks are forks of this process, because importing NumPy on an emulated machine takes longer than most cases.
"""

import ctypes
import os
import re
import resource
import runpy
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

import ml_dtypes  # noqa: F401
import numpy.random  # noqa: F401

import moeferry

NOBODY = 65534
PR_SET_DUMPABLE = 4
TIMEOUT = 600  # seconds


class Child:
    """Runs `work` as an ordinary user, since root has no memlock limit."""

    running = set()  # noqa: RUF012

    def __init__(self, work, memlock=8 << 20, own_pids=False, **env):
        descriptor, self.log = tempfile.mkstemp()
        self.pid = os.fork()
        if self.pid:
            os.close(descriptor)
            self.running.add(self)
            return
        try:
            os.dup2(descriptor, 1)
            os.dup2(descriptor, 2)
            if own_pids:
                os.unshare(os.CLONE_NEWPID)
                if os.fork():
                    os._exit(os.wait()[1] != 0)
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (memlock, memlock))
            os.setuid(NOBODY)
            ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 1)  # As exec would. Shared memory needs /proc/PID/fd.
            os.environ.update(env)
            signal.alarm(TIMEOUT)
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def output(self):
        return Path(self.log).read_text()

    def expect(self, pattern, status=0):
        self.running.remove(self)
        actual = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        assert actual == status and re.search(pattern, self.output()), (
            f"wanted status {status} and {pattern!r}, but got {actual} and:\n{self.output()}"
        )

    def kill(self):
        self.running.remove(self)
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)


def start(size, transport, *scenarios, last=None, **options):
    """The ranks of a job from the shared suite. `last` has options for the last rank alone."""

    def work():
        sys.argv[1:] = [transport, str(size), *scenarios]
        runpy.run_path(SCRIPT, run_name="__main__")

    options |= {"MOEFERRY_STORE": f"file:///tmp/store{time.monotonic_ns()}", "WORLD_SIZE": str(size)}
    own = {size - 1: last or {}}
    return [Child(work, RANK=str(rank), **options | own.get(rank, {})) for rank in range(size)]


def under_way(size):
    ranks = start(size, "rdma", "forever")
    deadline = time.monotonic() + TIMEOUT
    while (output := "".join(rank.output() for rank in ranks)).count("running as") < size:
        assert time.monotonic() < deadline and "Traceback" not in output, output
        time.sleep(0.2)
    return ranks


def probe(pattern, **options):
    def work():
        plugin = moeferry.plugins()["rdma"]
        print("usable:" if plugin.usable else "unusable:", plugin.reason)

    Child(work, **options).expect(pattern)


def shell(*commands):
    for command in commands:
        subprocess.run(command.split(), check=True)


@contextmanager
def device(name, up=True):
    """A soft-RoCE device on an interface that leads nowhere. What it sends to its own address comes back."""
    shell(f"ip link add net_{name} type dummy")
    if up:
        shell(f"ip address add 192.0.2.1/24 dev net_{name}", f"ip link set net_{name} up")
    shell(f"rdma link add {name} type rxe netdev net_{name}")
    try:
        yield
    finally:
        for child in list(Child.running):
            child.kill()
        shell(f"rdma link delete {name}", f"ip link delete net_{name}")


def no_device_is_explained():
    probe(r"unusable: there is no RDMA device .*; load the card's driver")
    for rank in start(2, "rdma"):
        rank.expect("PluginError: rank 0 cannot use rdma: there is no RDMA device", status=1)


def a_port_that_is_down_is_explained_or_skipped():
    with device("idle", up=False):
        probe("unusable: idle port 1 is down; .*ip link set")
        with device("live"):
            probe(r"\busable: runs on live port 1, GID [1-9] \(RoCE v2, ::ffff:192.0.2.1\)")
            probe("unusable: idle port 1 is down", MOEFERRY_RDMA_DEVICE="idle")


def overrides_are_obeyed_or_explained():
    with device("live"):
        named = {"MOEFERRY_RDMA_DEVICE": "live", "MOEFERRY_RDMA_PORT": "1", "MOEFERRY_RDMA_GID": "0"}
        probe(r"\busable: runs on live port 1, GID 0 \(RoCE v2, fe80:", **named)
        probe("unusable: MOEFERRY_RDMA_DEVICE is 'mlx5_0'; .* one of live", MOEFERRY_RDMA_DEVICE="mlx5_0")
        probe("unusable: live has no port 2; set MOEFERRY_RDMA_PORT from 1 to 1", MOEFERRY_RDMA_PORT="2")
        probe("unusable: live port 1 has no GID 99; set MOEFERRY_RDMA_GID", MOEFERRY_RDMA_GID="99")
        probe("unusable: MOEFERRY_RDMA_GID is '3x'; set it to a number", MOEFERRY_RDMA_GID="3x")


def a_fabrics_settings_reach_the_links():
    fabric = {"MOEFERRY_RDMA_PKEY": "0x7fff", "MOEFERRY_RDMA_SL": "3", "MOEFERRY_RDMA_TC": "104"}
    with device("live"):
        probe(r"\busable: .*, service level 3, traffic class 104", **fabric, MOEFERRY_RDMA_GLOBAL="1")
        probe("unusable: live port 1 is not in the partition 0x8001", MOEFERRY_RDMA_PKEY="0x8001")
        probe("unusable: MOEFERRY_RDMA_SL is '16'; set it to a number from 0 to 15", MOEFERRY_RDMA_SL="16")
        for rank in start(2, "rdma", "types", **fabric):
            rank.expect("finished over rdma")


def a_low_memlock_limit_is_explained_to_every_rank():
    with device("live"):
        probe("unusable: the memlock limit of 0 KiB is too low", memlock=0)
        for rank in start(2, "rdma", last={"memlock": 64 << 10}):
            rank.expect("rank 1 cannot use rdma: the memlock limit of 64 KiB is too low.*ulimit -l", status=1)


def ranks_equal_one_process(size):
    with device("live"):
        for rank in start(size, "rdma", "routings", "types", "large", "disagreements", "rounds"):
            rank.expect("finished over rdma")


def two_ranks_equal_one_process():
    ranks_equal_one_process(2)


def four_ranks_equal_one_process():
    ranks_equal_one_process(4)


def auto_takes_rdma_only_between_hosts():
    with device("live"):
        for own_pids, transport in ((True, "rdma"), (False, "shm")):
            for rank in start(2, "auto", "types", own_pids=own_pids):
                rank.expect(f"finished over {transport}")


def every_survivor_names_a_killed_rank():
    with device("live"):
        victim, *survivors = under_way(4)
        victim.kill()
        for rank in survivors:
            rank.expect(r"GroupError: ranks? 0[, \d]* died or left", status=1)


def a_stalled_rank_is_named_at_the_timeout():
    with device("live"):
        waiting, _ = start(2, "rdma", "last_rank_stalls", MOEFERRY_TIMEOUT="10")
        waiting.expect("GroupError: rank 1 did not answer within 10 s", status=1)


def a_broken_link_between_live_ranks_is_reported():
    with device("live"):
        ranks = under_way(2)
        shell("ip address flush dev net_live")
        for rank in ranks:
            rank.expect("GroupError: (the RDMA link to rank|rank . died or left)", status=1)
        output = "".join(rank.output() for rank in ranks)
        assert re.search(r"link to rank . from live port 1.* failed \(.+\); check", output), output


if __name__ == "__main__":
    SCRIPT, *cases = sys.argv[1:]
    shell("ip link set lo up")
    for case in cases:
        began = time.monotonic()
        try:
            globals()[case]()
            verdict = "passed"
        except Exception:
            traceback.print_exc()
            verdict = "failed"
        print(f"{verdict}: {case} ({time.monotonic() - began:.0f} s)")
