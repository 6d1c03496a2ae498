# moeferry/group.h. Part of _native.pyx.

cdef extern from "Python.h":
    # Declared so that Cython leaves the exception set, for `check` to find once the C library has returned.
    int run_signal_handlers "PyErr_CheckSignals"()
    void* pending_exception "PyErr_Occurred"()


cdef int32_t interrupted() noexcept nogil:
    with gil:
        return pending_exception() != NULL or run_signal_handlers() != 0


cdef object optional_text(const char* value):
    return None if value == NULL else os.fsdecode(<bytes>value)


def options_from_env():
    cdef moeferry_group_options found
    check(moeferry_group_options_from_env(&found))
    return found.rank, found.size, optional_text(found.store), optional_text(found.job), found.timeout


@cython.final
cdef class Routing:
    cdef moeferry_handle* handle
    cdef readonly int64_t num_rows

    def __dealloc__(self):
        moeferry_handle_free(self.handle)


@cython.final
cdef class Link:
    """An open group. The caller sees to it that one thread uses it at a time, and not after `close`."""

    cdef moeferry_group* group
    cdef readonly str transport

    def __init__(self, int32_t rank, int32_t size, bytes transport, bytes store, bytes job, double timeout):
        cdef moeferry_group_options options = [rank, size, transport, store, job, timeout, interrupted]
        cdef moeferry_status status
        with nogil:
            status = moeferry_group_open(&options, &self.group)
        check(status)
        self.transport = text(moeferry_group_transport(self.group))

    def __dealloc__(self):
        moeferry_group_close(self.group)

    def close(self):
        cdef moeferry_group* group = self.group
        self.group = NULL
        with nogil:
            moeferry_group_close(group)

    def barrier(self):
        cdef moeferry_status status
        with nogil:
            status = moeferry_group_barrier(self.group)
        check(status)

    def decline(self, bytes reason not None):
        cdef const char* chars = reason
        cdef moeferry_status status
        with nogil:
            status = moeferry_group_decline(self.group, chars)
        check(status)

    def route(self, View ids not None, int64_t num_experts, int64_t align, View counts not None,
              View offsets not None, uintptr_t stream):
        cdef Routing routing = Routing.__new__(Routing)
        cdef moeferry_status status
        with nogil:
            status = moeferry_group_route(
                self.group, &ids.array, num_experts, align, &counts.array, &offsets.array, <void*>stream,
                &routing.handle)
        check(status)
        routing.num_rows = moeferry_handle_rows(routing.handle)
        return routing

    def dispatch(self, Routing routing not None, View x not None, View out not None, uintptr_t stream):
        cdef moeferry_status status
        with nogil:
            status = moeferry_group_dispatch(self.group, routing.handle, &x.array, &out.array, <void*>stream)
        check(status)

    def combine(self, Routing routing not None, View rows not None, View weights, View out not None,
                uintptr_t stream):
        cdef const moeferry_array* weights_array = optional(weights)
        cdef moeferry_status status
        with nogil:
            status = moeferry_group_combine(
                self.group, routing.handle, &rows.array, weights_array, &out.array, <void*>stream)
        check(status)
