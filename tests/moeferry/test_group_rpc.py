"""The real moeferry-master, on loopback, under whole groups and under the plugin's own functions."""

import ctypes
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from ctypes import c_int64
from pathlib import Path

import pytest
from group_jobs import TIMEOUT, program
from raw_store import RawStore

import moeferry
from moeferry import Group, GroupError

PLUGIN = moeferry.plugins()["rpc"]
pytestmark = pytest.mark.skipif(not PLUGIN.usable, reason=PLUGIN.reason)

MASTER = program("moeferry-master")
TOKEN = "0123456789abcdef"
LARGEST = 256 << 10


class Lease(RawStore):
    """One rank's store, which can ask what a Group never would."""

    def set(self, key, value):
        self.call("set", self.handle, key.encode(), value, c_int64(len(value)))

    def get(self, key, width, count=1):
        """{rank: value}, once so many are there."""
        values, found = (ctypes.create_string_buffer(self.member.size * each) for each in (width, 1))
        until(
            lambda: (
                self.call("get", self.handle, key.encode(), values, c_int64(width), found)
                or sum(found.raw) >= count
            )
        )
        return {rank: values.raw[rank * width :][:width] for rank, there in enumerate(found.raw) if there}

    def present(self):
        flags = ctypes.create_string_buffer(self.member.size)
        self.call("present", self.handle, flags)
        return [rank for rank, there in enumerate(flags.raw) if there]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.002)


def start(job, *flags, **env):
    master = job.spawn(MASTER, "--listen", "127.0.0.1:0", *flags, **env)
    (address,) = job.wait_for(r"listening on (\S+)\n", 1)
    job.env["MOEFERRY_STORE"] = f"grpc://{address}"
    return master, address


def meet(address, timeout=60):
    def join(rank):
        with Group(rank, 2, store=f"grpc://{address}", timeout=timeout) as group:
            group.barrier()

    # After one rank's failure, map would cancel the other, and their groups' numbers would then differ.
    with ThreadPoolExecutor(2) as pool:
        ranks = [pool.submit(join, rank) for rank in range(2)]
    for rank in ranks:
        rank.result()


@pytest.fixture
def taken():
    """A loopback socket that listens and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 0)])
def test_every_rank_names_a_master_that_is_killed_or_stopped(job, stop, status):
    master, address = start(job)
    ranks = job.ranks(2, "shm", "forever")
    job.wait_for("running", 2)
    master.send_signal(stop)
    assert job.finish([master, *ranks]) == [status, 1, 1], job.output()
    for rank in ranks:
        assert f"GroupError: lost the master at {address}" in job.output(rank)
        assert ("it was told to stop" in job.output(rank)) == (stop == signal.SIGTERM)


def test_a_killed_ranks_worker_does_not_keep_its_connection_open(job):
    start(job)
    ranks = job.ranks(2, "shm", "has_a_worker", "forever")
    workers = job.wait_for(r"has the worker (\d+)", 2)
    try:
        job.wait_for("running", 2)
        assert all(sockets(rank.pid) for rank in ranks)
        assert not any(map(sockets, workers))
        ranks[1].kill()
        assert job.finish(ranks[:1]) == [1] and "rank 1 died or left" in job.output(ranks[0])
    finally:
        for worker in workers:
            os.kill(int(worker), signal.SIGKILL)


def sockets(process):
    """The TCP sockets that a process has open."""
    lines = [line for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    files = {str(link.readlink()) for link in Path(f"/proc/{process}/fd").iterdir()}
    return files & {f"socket:[{line.split()[9]}]" for line in lines}


def test_ranks_may_start_before_the_master(job):
    with socket.create_server(("127.0.0.1", 0)) as early:
        address = f"127.0.0.1:{early.getsockname()[1]}"
        job.env["MOEFERRY_STORE"] = f"grpc://{address}"
        ranks = job.ranks(2, "shm")
        early.settimeout(TIMEOUT)
        for _ in range(3):  # So at least one rank has failed and tried again.
            early.accept()[0].close()
    job.spawn(MASTER, "--listen", address)
    assert job.finish(ranks) == [0, 0], job.output()


def test_a_master_that_never_answers_is_named_and_ctrl_c_ends_the_wait(job, taken):
    address = f"127.0.0.1:{taken.getsockname()[1]}"
    waiting = job.rank(0, 2, "shm", MOEFERRY_STORE=f"grpc://{address}")
    taken.settimeout(TIMEOUT)
    with taken.accept()[0]:
        waiting.send_signal(signal.SIGINT)
        assert job.finish([waiting]) == [-signal.SIGINT] and "KeyboardInterrupt" in job.output()
    with pytest.raises(GroupError, match=f"cannot reach the master at {address} .* start moeferry-master"):
        meet(address, timeout=0.3)


def test_keys_and_presence_last_as_long_as_the_lease(job):
    _, address = start(job)
    with Lease(address, 1, 6) as one, Lease(address, 2, 6) as two, Lease(address, 0, 6, "other") as other:
        other.set("key", b"x")
        with Lease(address, 5, 6) as five:
            for lease, value in ((one, b"a"), (two, b"b"), (five, b"a")):
                lease.set("key", value)
            assert one.get("key", 1, count=3) == {1: b"a", 2: b"b", 5: b"a"}
            assert one.present() == [1, 2, 5]
            until(lambda: two.present() == [1, 2, 5])
        until(lambda: two.present() == [1, 2])
        assert two.get("key", 1) == {1: b"a", 2: b"b"}
        with pytest.raises(GroupError, match="rank 1 runs another moeferry"):
            two.get("key", 2)
        with pytest.raises(GroupError, match="another process is already rank 2"):
            Lease(address, 2, 6)
        with pytest.raises(GroupError, match="rank 3 has size 4, but rank 1 has size 6"):
            Lease(address, 3, 4)


def test_values_that_exceed_one_message_all_arrive(job):
    _, address = start(job)
    values = {rank: bytes([rank]) * LARGEST for rank in range(20)}
    with ExitStack() as stack:
        for rank, value in values.items():
            lease = stack.enter_context(Lease(address, rank, len(values)))
            lease.set("key", value)
        assert lease.get("key", LARGEST, len(values)) == values


def test_a_finished_jobs_keys_are_freed(job):
    master, address = start(job, "--memory", "16")
    for number in range(100):  # 200 MiB in all
        with Lease(address, job=f"job{number}") as lease:
            for key in "abcdefgh":
                lease.set(key, bytes(LARGEST))
            lease.get("h", LARGEST)
    resident = re.search(r"VmRSS:\s+(\d+) kB", Path(f"/proc/{master.pid}/status").read_text())
    assert int(resident[1]) < 150 << 10


@pytest.mark.parametrize(
    ("keys", "width", "message"),
    [
        (["a"], LARGEST + 1, "use up to 262144"),
        (["a"], 4 * LARGEST, "larger than max"),
        (["a" * 129], 1, "use 1 to 128"),
        (["a", "a"], 1, "'a' is set already"),
        (list(map(str, range(257))), 1, "may set 256 keys"),
        (list("abcd"), LARGEST, "raise its --memory"),
    ],
)
def test_a_rank_over_a_limit_is_told_and_the_master_goes_on(job, keys, width, message):
    _, address = start(job, "--memory=1")
    with Lease(address) as lease, pytest.raises(GroupError, match=f"{address} refused .*{message}"):
        for key in keys:
            lease.set(key, bytes(width))
        lease.get("unset", 1)
    meet(address)


@pytest.mark.parametrize(("rank", "size"), [(0, 4097), (2, 2)])
def test_an_impossible_rank_is_refused(job, rank, size):
    with pytest.raises(GroupError, match="is impossible"):
        Lease(start(job)[1], rank, size)


def test_only_the_right_token_is_admitted(job, monkeypatch):
    (job.folder / "token").write_text(TOKEN + "\n")
    _, address = start(job, MOEFERRY_TOKEN_FILE=str(job.folder / "token"))
    for wrong in ("", TOKEN[:-1] + "X", TOKEN + "0", TOKEN + "Bearer"):
        monkeypatch.setenv("MOEFERRY_TOKEN", wrong)
        with pytest.raises(GroupError, match=f"{address} refused .* set MOEFERRY_TOKEN"):
            meet(address)
    monkeypatch.setenv("MOEFERRY_TOKEN", TOKEN)
    meet(address)
    assert TOKEN not in job.output()


def certificate(folder, name):
    files = folder / f"{name}.pem", folder / f"{name}.key"
    flags = "req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -addext"
    command = [program("openssl"), *flags.split(), "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-out", files[0], "-keyout", files[1]], check=True, capture_output=True)
    return files


def test_tls_admits_ranks_that_trust_the_certificate(job, monkeypatch):
    (own, key), (foreign, _) = (certificate(job.folder, name) for name in ("own", "foreign"))
    _, address = start(job, "--tls-cert", own, "--tls-key", key)
    with pytest.raises(GroupError, match="set MOEFERRY_TLS_CA"):
        meet(address, timeout=0.5)
    for trusted, where in ((foreign, address), (own, address.replace("127.0.0.1", "localhost"))):
        monkeypatch.setenv("MOEFERRY_TLS_CA", str(trusted))
        with pytest.raises(GroupError, match=f"TLS with the master at {where} failed"):
            meet(where, timeout=20)
    meet(address)


def test_a_rank_that_wants_tls_never_falls_back(job, monkeypatch):
    (own, key), (_, address) = certificate(job.folder, "own"), start(job)
    monkeypatch.setenv("MOEFERRY_TLS_CA", str(own))
    with pytest.raises(GroupError, match=f"TLS with the master at {address} failed"):
        meet(address, timeout=20)
    monkeypatch.setenv("MOEFERRY_TLS_CA", str(key))
    with pytest.raises(ValueError, match="holds no PEM certificate"):
        meet(address, timeout=20)


def test_proxies_in_the_environment_are_not_used(job, taken):
    start(job)
    proxy = f"http://127.0.0.1:{taken.getsockname()[1]}"
    job.env |= dict.fromkeys(["grpc_proxy", "https_proxy", "http_proxy"], proxy)
    job.env |= {"no_proxy": "", "no_grpc_proxy": "", "MOEFERRY_TIMEOUT": "60"}
    assert job.finish(job.ranks(2, "shm")) == [0, 0], job.output()
    with pytest.raises(BlockingIOError):
        taken.accept()


def test_a_port_that_another_master_has_is_an_error(job):
    _, address = start(job)
    second = job.spawn(MASTER, "--listen", address)
    assert second.wait(60) == 1 and f"cannot listen on {address}" in job.output(second)


# The port is taken, so that a master that lacked one of these checks would still bind nothing.
@pytest.mark.parametrize(
    ("flags", "env", "message"),
    [
        ("--listen 0.0.0.0:{port}", {}, "needs a token"),
        ("--listen [::]:{port}", {}, "needs a token"),
        ("--listen 127.0.0.1", {}, "write HOST:PORT"),
        ("--listen 127.0.0.1:65536", {}, "write HOST:PORT"),
        ("--token=" + TOKEN, {}, "there is no option '--token'"),
        ("--memory", {}, "needs a value"),
        ("--memory 1G", {}, "number of MiB"),
        ("--tls-cert some.pem", {}, "give both"),
        ("--tls-cert missing.pem --tls-key missing.key", {}, "No such file"),
        ("", {"MOEFERRY_TOKEN": "short"}, "16 to 1024"),
        ("", {"MOEFERRY_TOKEN_FILE": "/dev/null"}, "it is empty"),
        ("", {"MOEFERRY_TOKEN": TOKEN, "MOEFERRY_TOKEN_FILE": "token"}, "unset one"),
    ],
)
def test_a_bad_setting_stops_the_master(job, taken, flags, env, message):
    words = ("--listen 127.0.0.1:{port} " + flags).format(port=taken.getsockname()[1]).split()
    assert job.finish([job.spawn(MASTER, *words, **env)]) == [2] and message in job.output()


def test_a_bad_address_is_named():
    with pytest.raises(ValueError, match=r"MOEFERRY_STORE is '127\.0\.0\.1'; write HOST:PORT"):
        meet("127.0.0.1")


def test_the_help_has_an_example(job):
    assert job.finish([job.spawn(MASTER, "--help")]) == [0] and "Example:\n  moeferry-master" in job.output()


def test_the_standard_health_service_answers_without_a_token(job):
    grpc = pytest.importorskip("grpc", reason="grpcio is not installed")
    _, address = start(job, MOEFERRY_TOKEN=TOKEN)
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        for service in (b"", b"moeferry.rpc.Master"):
            assert check(bytes([0x0A, len(service)]) + service, timeout=60) == b"\x08\x01"  # SERVING


def test_a_forked_child_and_an_exit_without_close_leave_quietly(job):
    start(job)
    script = """
import os, moeferry
group = moeferry.Group.from_env()
if not (child := os.fork()):
    group.close()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
group.barrier()
"""
    ranks = [job.spawn(sys.executable, "-c", script, RANK=rank, WORLD_SIZE="2") for rank in "01"]
    assert job.finish(ranks) == [0, 0], job.output()
