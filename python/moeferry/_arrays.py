"""What differs between array libraries: how to see an array's memory, make another, and find the stream.

No library is imported here. Whoever holds one of its arrays has imported it already.
"""

import sys
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from moeferry._native import View, view_buffer, view_capsule

# DLPack's type codes, by NumPy's kind and by the name in ml_dtypes.
_OPAQUE = 3
_KIND_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_NAME_CODES = {
    "bfloat16": 4,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}


class Library:
    """Any producer of DLPack. It can be read and written, on the default stream, but not allocated from."""

    def __init__(self, module: Any = None) -> None:
        self.module = module

    def view(self, array: Any) -> View:
        if not hasattr(array, "__dlpack__"):
            raise TypeError(f"it is a {type(array).__name__}; pass a NumPy, torch, CuPy or DLPack array")
        try:
            return view_capsule(array.__dlpack__(max_version=(1, 0)))
        except TypeError:  # The producer is older than DLPack 1.
            return view_capsule(array.__dlpack__())

    def empty(self, like: Any, shape: tuple[int, ...], *, int32: bool = False) -> Any:
        """An array on the device of `like`, and of its type unless `int32` is set."""
        raise TypeError(f"moeferry cannot make a {type(like).__name__} for the result; pass out=")

    def mark_changed(self, array: Any) -> None:
        """Tells the library that moeferry has written to `array`."""

    def current_stream(self, like: Any) -> int:
        return 0

    def using(self, stream: Any) -> AbstractContextManager[object]:
        """Makes `stream` current, so that results are also allocated in its order."""
        raise TypeError("stream is only for torch and CuPy arrays; leave it out")


class NumPy(Library):
    def view(self, array: Any) -> View:
        # Not by DLPack, where NumPy refuses the types of ml_dtypes and, before 2.1, read-only arrays.
        return view_buffer(array, _type_code(array.dtype))

    def empty(self, like: Any, shape: tuple[int, ...], *, int32: bool = False) -> Any:
        return self.module.empty(shape, "int32" if int32 else like.dtype)


class Torch(Library):
    def view(self, array: Any) -> View:
        if array.requires_grad and self.module.is_grad_enabled():
            raise ValueError("it requires grad, which would be lost; detach it, or use torch.no_grad()")
        if array.is_conj() or array.is_neg():
            raise ValueError("it is a lazy conjugate or negation; call resolve_conj() or resolve_neg()")
        if self.module.jit.is_tracing():
            raise ValueError("torch.jit.trace would not record this call; use moeferry.torch")
        # Unlike __dlpack__, this orders no streams and takes a tensor on any device.
        return view_capsule(self.module.utils.dlpack.to_dlpack(array))

    def empty(self, like: Any, shape: tuple[int, ...], *, int32: bool = False) -> Any:
        return like.new_empty(shape, dtype=self.module.int32 if int32 else like.dtype)

    def mark_changed(self, array: Any) -> None:
        # A backward pass that saved the old values then raises.
        self.module.autograd.graph.increment_version(array)

    def current_stream(self, like: Any) -> int:
        if like.is_xpu:
            return int(self.module.xpu.current_stream(like.get_device()).sycl_queue)
        return int(self.module.cuda.current_stream(like.get_device()).cuda_stream) if like.is_cuda else 0

    def using(self, stream: Any) -> AbstractContextManager[object]:
        if not isinstance(stream, self.module.cuda.Stream):
            raise TypeError(f"stream must be a torch.cuda.Stream, but is a {type(stream).__name__}")
        context: AbstractContextManager[object] = self.module.cuda.stream(stream)
        return context


class CuPy(Library):
    def view(self, array: Any) -> View:
        return view_capsule(array.__dlpack__(stream=-1))  # -1 orders no streams.

    def empty(self, like: Any, shape: tuple[int, ...], *, int32: bool = False) -> Any:
        with like.device:
            return self.module.empty(shape, "int32" if int32 else like.dtype)

    def current_stream(self, like: Any) -> int:
        return int(self.module.cuda.get_current_stream(like.device.id).ptr)

    def using(self, stream: Any) -> AbstractContextManager[object]:
        if not isinstance(stream, (self.module.cuda.Stream, self.module.cuda.ExternalStream)):
            raise TypeError(f"stream must be a cupy.cuda.Stream, but is a {type(stream).__name__}")
        context: AbstractContextManager[object] = stream
        return context


@cache
def _type_code(dtype: Any) -> int:
    if dtype.hasobject:
        raise TypeError("it holds Python objects; pass an array of numbers")
    if not dtype.isnative:
        raise TypeError("its bytes are swapped; convert it to this machine's byte order")
    return _NAME_CODES.get(dtype.name, _KIND_CODES.get(dtype.kind, _OPAQUE))


@cache
def _library_for(cls: type) -> Library:
    known = ("numpy", "ndarray", NumPy), ("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy)
    for name, array_class, library in known:
        module = sys.modules.get(name)
        if module and issubclass(cls, getattr(module, array_class)):
            return library(module)
    return Library()


def library_of(array: object) -> Library:
    cls: type = type(array)
    return _library_for(cls)


def mark_changed(*arrays: object) -> None:
    """Tells each array's library that moeferry has written to it."""
    for array in arrays:
        library_of(array).mark_changed(array)


def view(name: str, array: object) -> View:
    """Describes `array` to the C library. An error calls it `name`."""
    try:
        return library_of(array).view(array)
    except TypeError as error:
        raise TypeError(f"{name} cannot be used: {error}") from error
    except (ValueError, BufferError, RuntimeError) as error:
        raise ValueError(f"{name} cannot be used: {error}") from error
