"""Computes square numbers on a GPU."""

import ctypes
from pathlib import Path

_library = ctypes.CDLL(Path(__file__).with_name("libsquares.so"))
_library.squares.restype = ctypes.c_char_p


def first(count: int) -> list[int]:
    """Return the first `count` squares, from 0."""
    results = (ctypes.c_long * count)()
    if error := _library.squares(results, count):
        raise RuntimeError(error.decode())
    return list(results)
