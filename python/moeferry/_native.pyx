# cython: auto_pickle=False
"""The C library, one function for each of its own. It checks the arguments; this only describes them."""

import os

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_SetInterrupt
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int32_t, int64_t, uintptr_t
from libc.stdio cimport snprintf

from moeferry._c_api cimport *
from moeferry._dlpack cimport *


cdef extern from "<dlfcn.h>":
    ctypedef struct Dl_info:
        const char* dli_fname

    int dladdr(const void*, Dl_info*)


class PluginError(RuntimeError):
    """A plugin is missing or unusable, or its runtime refused the work."""

    __module__ = "moeferry"


class GroupError(RuntimeError):
    """A rank or the store was lost, or did not answer in time. The group can only be closed."""

    __module__ = "moeferry"


cdef str text(const char* value):
    return value.decode("utf-8", "replace")


cdef int check(moeferry_status status) except -1:
    if status == MOEFERRY_OK:
        return 0
    if status == MOEFERRY_ERROR_INTERRUPTED:
        return -1  # A signal handler has raised.
    message = text(moeferry_last_error())
    if status == MOEFERRY_ERROR_GROUP:
        raise GroupError(message)
    if status == MOEFERRY_ERROR_TYPE:
        raise TypeError(message)
    if status == MOEFERRY_ERROR_VALUE:
        raise ValueError(message)
    if status == MOEFERRY_ERROR_MEMORY:
        raise MemoryError(message)
    raise PluginError(message)


@cython.final
@cython.no_gc
cdef class View:
    """Describes an array to the C library, and keeps its memory alive."""

    cdef moeferry_array array
    cdef object capsule
    cdef Py_buffer buffer
    cdef bint has_buffer

    def __dealloc__(self):
        if self.has_buffer:
            PyBuffer_Release(&self.buffer)

    # Both are 0 unless it is a matrix, so that the C library gets to say what is wrong with it.
    @property
    def height(self):
        return self.array.shape[0] if self.array.ndim == 2 else 0

    @property
    def width(self):
        return self.array.shape[1] if self.array.ndim == 2 else 0


def view_buffer(source, int32_t code):
    cdef View view = View.__new__(View)
    # No format is asked for, because NumPy has none for bfloat16 or fp8.
    PyObject_GetBuffer(source, &view.buffer, PyBUF_STRIDES)
    view.has_buffer = True
    view.array.data = view.buffer.buf
    view.array.device.type = MOEFERRY_CPU
    view.array.dtype.code = code
    view.array.dtype.bits = 8 * view.buffer.itemsize
    view.array.ndim = view.buffer.ndim
    view.array.read_only = view.buffer.readonly
    for axis in range(min(view.buffer.ndim, 2)):
        view.array.shape[axis] = view.buffer.shape[axis]
        view.array.strides[axis] = view.buffer.strides[axis]
    return view


def view_capsule(capsule):
    cdef View view = View.__new__(View)
    cdef DLManagedTensorVersioned* versioned
    cdef DLTensor* tensor
    # The capsule is borrowed, not consumed, so its own destructor frees the tensor.
    view.capsule = capsule
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        versioned = <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        if versioned.major != 1:
            raise BufferError(f"it uses DLPack {versioned.major}, and moeferry reads DLPack 1")
        tensor = &versioned.tensor
        view.array.read_only = (versioned.flags & (DL_FLAG_READ_ONLY | DL_FLAG_IS_COPIED)) != 0
    else:
        tensor = <DLTensor*>PyCapsule_GetPointer(capsule, "dltensor")

    describe(tensor, &view.array)
    return view


cdef void describe(const DLTensor* tensor, moeferry_array* array) noexcept:
    array.data = <char*>tensor.data + tensor.byte_offset
    array.device.type = tensor.device_type
    array.device.id = tensor.device_id
    if tensor.device_type == DL_CUDA_HOST or tensor.device_type == DL_ROCM_HOST:
        array.device.type = MOEFERRY_CPU
    elif tensor.device_type == DL_CUDA_MANAGED:
        array.device.type = MOEFERRY_CUDA
    array.dtype.code = tensor.code
    array.dtype.bits = tensor.bits * tensor.lanes
    array.ndim = tensor.ndim

    cdef int64_t item = array.dtype.bits // 8, packed = item
    cdef int axis
    for axis in reversed(range(min(tensor.ndim, 2))):
        array.shape[axis] = tensor.shape[axis]
        array.strides[axis] = tensor.strides[axis] * item if tensor.strides else packed
        packed *= tensor.shape[axis]


cdef moeferry_layout to_layout(tuple parts) except *:
    cdef moeferry_layout layout
    layout.counts = (<View?>parts[0]).array
    layout.offsets = (<View?>parts[1]).array
    layout.slots = (<View?>parts[2]).array
    layout.invalid = (<View?>parts[3]).array
    layout.align = parts[4]
    return layout


cdef const moeferry_array* optional(View view) noexcept:
    return NULL if view is None else &view.array


def route_plan(View topk_ids not None, int64_t num_experts, int64_t align):
    cdef moeferry_plan plan
    cdef moeferry_status status
    with nogil:
        status = moeferry_route_plan(&topk_ids.array, num_experts, align, &plan)
    check(status)
    return plan.num_rows, plan.scratch_size


def route(View topk_ids not None, int64_t num_experts, tuple parts not None, View scratch, uintptr_t stream):
    cdef moeferry_layout layout = to_layout(parts)
    cdef const moeferry_array* scratch_array = optional(scratch)
    cdef moeferry_status status
    with nogil:
        status = moeferry_route(&topk_ids.array, num_experts, &layout, scratch_array, <void*>stream)
    check(status)


def dispatch(View x not None, tuple parts not None, View out not None, uintptr_t stream):
    cdef moeferry_layout layout = to_layout(parts)
    cdef moeferry_status status
    with nogil:
        status = moeferry_dispatch(&x.array, &layout, &out.array, <void*>stream)
    check(status)


def combine(View rows not None, tuple parts not None, View weights, View out not None, uintptr_t stream):
    cdef moeferry_layout layout = to_layout(parts)
    cdef const moeferry_array* weights_array = optional(weights)
    cdef moeferry_status status
    with nogil:
        status = moeferry_combine(&rows.array, &layout, weights_array, &out.array, <void*>stream)
    check(status)


def plugin_count():
    return moeferry_plugin_count()


def plugin_query(int32_t index):
    cdef moeferry_plugin_info info
    cdef moeferry_status status
    with nogil:
        status = moeferry_plugin_query(index, &info)
    check(status)
    return {
        "name": text(info.name),
        "usable": info.usable != 0,
        "reason": text(info.reason),
        "package": text(info.package),
        "path": text(info.path),
        "version": text(info.version),
        "built_with": text(info.built_with),
        "architectures": tuple(text(info.architectures).split()),
    }


cdef moeferry_status find_plugin(const char* name, int32_t device, char* answer, int32_t size) noexcept with gil:
    cdef moeferry_status status = MOEFERRY_ERROR_PLUGIN
    try:
        import moeferry._jit

        found = moeferry._jit.find_plugin(text(name), device)
        status = MOEFERRY_OK
    except KeyboardInterrupt:
        found = "the compile was interrupted"
        PyErr_SetInterrupt()  # to be raised again, once back in Python
    except Exception as error:
        found = str(error)
    cdef bytes encoded = os.fsencode(found)
    snprintf(answer, size, "%s", <const char*>encoded)
    return status


moeferry_set_plugin_finder(find_plugin)


def prefer_hip_runtime(path):
    cdef bytes encoded = os.fsencode(path)
    cdef const char* name = encoded
    cdef moeferry_status status
    with nogil:
        status = moeferry_prefer_hip_runtime(name)
    check(status)


cdef str find_library():
    cdef Dl_info info
    if not dladdr(moeferry_version(), &info):
        raise ImportError("the dynamic linker cannot name libmoeferry's file; link it as a shared library")
    return os.path.realpath(os.fsdecode(<bytes>info.dli_fname))


# Found on import, because the path may be relative to a working directory that changes later.
cdef str library = find_library()


def library_path():
    return library


def version():
    return text(moeferry_version())


include "_native_group.pxi"
include "_native_tensors.pxi"
