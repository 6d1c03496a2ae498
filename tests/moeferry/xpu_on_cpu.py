"""Arrays for the SYCL plugin where its device is the CPU, and so can read any memory."""

import ctypes

import numpy as np
from backends import Backend

from moeferry import _arrays, _native

ONEAPI = 14  # DLPack's device type
DEVICE_AT, TYPE_CODE_AT = 8, 20  # in a DLTensor
pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Array(np.ndarray):
    """NumPy's memory, which moeferry is told lies on xpu:0."""


class Library(_arrays.Library):
    def view(self, array):
        capsule = array.view(f"i{array.itemsize}").__dlpack__()
        tensor = pointer_in(capsule, b"dltensor")
        ctypes.c_int32.from_address(tensor + DEVICE_AT).value = ONEAPI
        ctypes.c_uint8.from_address(tensor + TYPE_CODE_AT).value = _arrays._type_code(array.dtype)
        return _native.view_capsule(capsule)

    def empty(self, like, shape, *, int32=False):
        return Array(shape, "int32" if int32 else like.dtype)


class XpuOnCpu(Backend):
    def __init__(self):
        super().__init__()
        others = _arrays._library_for
        _arrays._library_for = lambda kind: Library() if kind is Array else others(kind)

    def put(self, array):
        return array.copy().view(Array)

    def get(self, array):
        assert isinstance(array, Array)
        return array.view(np.ndarray)

    def zeros(self, *shape):
        return super().zeros(*shape).view(Array)
