"""Times moeferry-master admitting 512 clients. Needs moeferry-rpc:

    python benchmarks/master.py

Each client is the real plugin, in a thread, with a connection of its own. The clock stops when each has
joined, set a value of its own, read all 512, and seen all 512 present.
"""

import ctypes
import resource
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, byref, c_char_p, c_double, c_int32, c_int64, c_void_p

import moeferry

CLIENTS = 512
VALUE_BYTES = 1408  # what a rank of a Group introduces itself with
REPEATS = 5
OPEN, SET, GET, PRESENT, CLOSE = range(5)
# A Python callback here would have every waiting thread ask for the GIL. This one returns 0, for "no".
NEVER_INTERRUPTED = ctypes.cast(ctypes.CDLL(None).sched_yield, c_void_p)


class Member(ctypes.Structure):
    _fields_ = (
        ("job", c_char_p),
        ("rank", c_int32),
        ("size", c_int32),
        ("timeout", c_double),
        ("interrupted", c_void_p),
    )


def value_of(rank: int) -> bytes:
    return rank.to_bytes(VALUE_BYTES, "little")


class Client:
    """The moeferry_store of comm.h, with no transport above it."""

    def __init__(self, functions: list[int], address: bytes, rank: int) -> None:
        self.functions, self.handle = functions, c_void_p()
        self.member = Member(b"benchmark", rank, CLIENTS, 60, NEVER_INTERRUPTED)
        self.values = ctypes.create_string_buffer(CLIENTS * VALUE_BYTES)
        found, present = (ctypes.create_string_buffer(CLIENTS) for _ in range(2))
        deadline = time.monotonic() + 60
        self.call(OPEN, address, byref(self.member), byref(self.handle))
        self.call(SET, self.handle, b"hello", value_of(rank), c_int64(VALUE_BYTES))
        while 0 in found.raw or 0 in present.raw:
            if time.monotonic() > deadline:
                raise TimeoutError(f"client {rank} did not hear from all the others")
            self.call(GET, self.handle, b"hello", self.values, c_int64(VALUE_BYTES), found)
            self.call(PRESENT, self.handle, present)

    def call(self, index: int, *arguments: object) -> None:
        message = ctypes.create_string_buffer(1024)
        if CFUNCTYPE(c_int32)(self.functions[index])(*arguments, message):
            raise RuntimeError(message.value.decode())

    def close(self) -> None:
        CFUNCTYPE(None, c_void_p)(self.functions[CLOSE])(self.handle)


def admit_all(functions: list[int]) -> float:
    command = ["moeferry-master", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as master, ThreadPoolExecutor(CLIENTS) as pool:
        try:
            assert master.stdout
            address = master.stdout.readline().split()[-1]
            start = time.perf_counter()
            clients = list(pool.map(lambda rank: Client(functions, address, rank), range(CLIENTS)))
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
    entry = ctypes.CDLL(plugin.path).moeferry_plugin_entry
    entry.restype = ctypes.POINTER(ctypes.POINTER(c_void_p))
    functions = entry()[6][:5]  # moeferry_plugin.functions
    times = [admit_all(functions) for _ in range(REPEATS)]
    print(
        f"{CLIENTS} clients, {plugin.built_with}: median {statistics.median(times):.2f} s, "
        f"slowest {max(times):.2f} s, of {REPEATS} runs"
    )


if __name__ == "__main__":
    main()
