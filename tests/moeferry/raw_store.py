"""The rpc plugin's moeferry_store (comm.h), with no Group above it. benchmarks/master.py uses it too."""

import ctypes
from ctypes import CFUNCTYPE, byref, c_char_p, c_double, c_int32, c_void_p
from functools import cache

import moeferry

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


@cache
def functions() -> dict[str, int]:
    entry = ctypes.CDLL(moeferry.plugins()["rpc"].path).moeferry_plugin_entry
    entry.restype = ctypes.POINTER(ctypes.POINTER(c_void_p))
    table = entry()[6][:5]  # moeferry_plugin.functions
    return dict(zip(["open", "set", "get", "present", "close"], table, strict=True))


class RawStore:
    def __init__(self, address: str, rank: int = 0, size: int = 1, job: str = "job") -> None:
        self.member, self.handle = Member(job.encode(), rank, size, 60, NEVER_INTERRUPTED), c_void_p()
        self.call("open", address.encode(), byref(self.member), byref(self.handle))

    def call(self, name: str, *arguments: object) -> None:
        message = ctypes.create_string_buffer(1024)
        if CFUNCTYPE(c_int32)(functions()[name])(*arguments, message):
            raise moeferry.GroupError(message.value.decode())

    def close(self) -> None:
        CFUNCTYPE(None, c_void_p)(functions()["close"])(self.handle)
