"""Times moeferry-master admitting 512 clients. Needs moeferry-rpc:

    python benchmarks/master.py

Each client is the real plugin, in a thread, with a connection of its own. The clock stops when each has
joined, set a value of its own, read all 512, and seen all 512 present.
"""

import ctypes
import resource
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_int64
from pathlib import Path

import moeferry

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.moeferry.raw_store import RawStore, functions

CLIENTS = 512
VALUE_BYTES = 1408  # what a rank of a Group introduces itself with
REPEATS = 5


def value_of(rank: int) -> bytes:
    return rank.to_bytes(VALUE_BYTES, "little")


class Client(RawStore):
    def __init__(self, address: str, rank: int) -> None:
        self.values = ctypes.create_string_buffer(CLIENTS * VALUE_BYTES)
        found, present = (ctypes.create_string_buffer(CLIENTS) for _ in range(2))
        deadline = time.monotonic() + 60
        super().__init__(address, rank, CLIENTS, "benchmark")
        self.call("set", self.handle, b"hello", value_of(rank), c_int64(VALUE_BYTES))
        while 0 in found.raw or 0 in present.raw:
            if time.monotonic() > deadline:
                raise TimeoutError(f"client {rank} did not hear from all the others")
            self.call("get", self.handle, b"hello", self.values, c_int64(VALUE_BYTES), found)
            self.call("present", self.handle, present)


def admit_all() -> float:
    command = ["moeferry-master", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as master, ThreadPoolExecutor(CLIENTS) as pool:
        try:
            assert master.stdout
            address = master.stdout.readline().split()[-1].decode()
            start = time.perf_counter()
            clients = list(pool.map(lambda rank: Client(address, rank), range(CLIENTS)))
            seconds = time.perf_counter() - start
            expected = b"".join(map(value_of, range(CLIENTS)))
            for client in clients:
                assert client.values.raw == expected
                client.close()
        finally:
            master.terminate()
    return seconds


def main() -> None:
    plugin = moeferry.plugins()["rpc"]
    if not plugin.usable:
        raise SystemExit(plugin.reason)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    functions()  # loaded before the clock starts
    times = [admit_all() for _ in range(REPEATS)]
    print(
        f"{CLIENTS} clients, {plugin.built_with}: median {statistics.median(times):.2f} s, "
        f"slowest {max(times):.2f} s, of {REPEATS} runs"
    )


if __name__ == "__main__":
    main()
