"""Arrays for a GPU plugin whose device is the CPU, and so can read any memory."""

import ctypes

import numpy as np
from backends import Backend

from moeferry import _arrays, _native

DEVICE_AT, TYPE_CODE_AT = 8, 20  # in a DLTensor
pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Array(np.ndarray):
    """NumPy's memory, which moeferry is told lies on a GPU."""


class Library(_arrays.Library):
    def __init__(self, device_type):
        super().__init__()
        self.device_type = device_type

    def view(self, array):
        capsule = array.view(f"i{array.itemsize}").__dlpack__()
        tensor = pointer_in(capsule, b"dltensor")
        ctypes.c_int32.from_address(tensor + DEVICE_AT).value = self.device_type
        ctypes.c_uint8.from_address(tensor + TYPE_CODE_AT).value = _arrays._type_code(array.dtype)
        return _native.view_capsule(capsule)

    def empty(self, like, shape, *, int32=False):
        return Array(shape, "int32" if int32 else like.dtype)


class GpuOnCpu(Backend):
    def __init__(self, device_type):
        super().__init__()
        self.device_type = device_type
        others = _arrays._library_for
        _arrays._library_for = lambda kind: Library(device_type) if kind is Array else others(kind)

    def put(self, array):
        return array.copy().view(Array)

    def get(self, array):
        assert isinstance(array, Array)
        return array.view(np.ndarray)

    def zeros(self, *shape):
        return super().zeros(*shape).view(Array)
