# The operations on plain torch tensors, without torch's dispatcher, which costs more than a launch does.
from cpython.exc cimport PyErr_Clear


@cython.final
cdef class Tensors:
    """Each method returns None for whatever it does not take, and the registered op then has the last word."""

    cdef const DLPackExchangeAPI* api
    cdef object tensor_class, parameter_class

    def __init__(self, tensor_class, parameter_class):
        self.tensor_class, self.parameter_class = tensor_class, parameter_class
        table = getattr(tensor_class, "__dlpack_c_exchange_api__", None)
        if PyCapsule_IsValid(table, "dlpack_exchange_api"):
            self.api = <const DLPackExchangeAPI*>PyCapsule_GetPointer(table, "dlpack_exchange_api")
            if self.api.major != 1 or self.api.describe == NULL:
                self.api = NULL

    cdef bint read(self, tensor, moeferry_array* array) noexcept:
        cdef DLTensor found
        if self.api == NULL or (type(tensor) is not self.tensor_class and type(tensor) is not self.parameter_class):
            return False
        if self.api.describe(<void*>tensor, &found):
            PyErr_Clear()
            return False
        describe(&found, array)
        array.read_only = False
        return found.code != DL_COMPLEX  # which may be a lazy conjugate

    cdef bint read_matrix(self, tensor, moeferry_array* array) except -1:
        return self.read(tensor, array) and array.ndim == 2 and not tensor.is_neg()

    cdef bint prepare(self, parts, moeferry_layout* layout, void** stream) except -1:
        if type(parts[4]) is not int or not 0 < parts[4] < 2**31:
            return False
        layout.align = parts[4]
        if not (
            self.read(parts[0], &layout.counts) and self.read(parts[1], &layout.offsets)
            and self.read(parts[2], &layout.slots) and self.read(parts[3], &layout.invalid)
            and layout.counts.ndim == 1 and layout.slots.ndim == 2
        ):
            return False
        cdef moeferry_device device = layout.slots.device
        stream[0] = NULL
        if device.type == MOEFERRY_CPU:
            return True
        if device.type not in (MOEFERRY_CUDA, MOEFERRY_ROCM) or self.api.current_stream(device.type, device.id, stream):
            PyErr_Clear()
            return False
        return True

    def dispatch(self, x, weights, parts):
        cdef moeferry_array source, factors, result
        cdef moeferry_layout layout
        cdef moeferry_plan plan
        cdef moeferry_status status
        cdef void* stream
        cdef bint is_weighted = weights is not None
        if not (self.read_matrix(x, &source) and self.prepare(parts, &layout, &stream)):
            return None
        if is_weighted and not self.read_matrix(weights, &factors):
            return None
        with nogil:
            status = moeferry_route_plan(&layout.slots, layout.counts.shape[0], layout.align, &plan)
        if status != MOEFERRY_OK or not self.read(out := x.new_empty(plan.num_rows, source.shape[1]), &result):
            return None
        with nogil:
            if is_weighted:
                status = moeferry_dispatch_weighted(&source, &layout, &factors, &result, stream)
            else:
                status = moeferry_dispatch(&source, &layout, &result, stream)
        return out if status == MOEFERRY_OK else None

    def combine(self, rows, weights, parts):
        cdef moeferry_array source, factors, result
        cdef moeferry_layout layout
        cdef moeferry_status status
        cdef void* stream
        cdef const moeferry_array* given = NULL if weights is None else &factors
        if not (self.read_matrix(rows, &source) and self.prepare(parts, &layout, &stream)):
            return None
        if given and not self.read_matrix(weights, &factors):
            return None
        if not self.read(out := rows.new_empty(layout.slots.shape[0], source.shape[1]), &result):
            return None
        with nogil:
            status = moeferry_combine(&source, &layout, given, &result, stream)
        return out if status == MOEFERRY_OK else None

    def combine_backward(self, grad, rows, weights, parts):
        cdef moeferry_array given, source, factors, scaled, dots
        cdef moeferry_layout layout
        cdef moeferry_status status
        cdef void* stream
        if not (
            self.read_matrix(grad, &given) and self.read_matrix(rows, &source)
            and self.read_matrix(weights, &factors) and self.prepare(parts, &layout, &stream)
        ):
            return None
        rows_grad, weights_grad = rows.new_empty(rows.shape), weights.new_empty(weights.shape)
        if not (self.read(rows_grad, &scaled) and self.read(weights_grad, &dots)):
            return None
        with nogil:
            status = moeferry_combine_backward(&given, &source, &layout, &factors, &scaled, &dots, stream)
        return (rows_grad, weights_grad) if status == MOEFERRY_OK else None
