from libc.stdint cimport int32_t, int64_t


cdef extern from "moeferry/moeferry.h" nogil:
    ctypedef enum moeferry_status:
        MOEFERRY_OK
        MOEFERRY_ERROR_TYPE
        MOEFERRY_ERROR_VALUE
        MOEFERRY_ERROR_PLUGIN
        MOEFERRY_ERROR_MEMORY
        MOEFERRY_ERROR_GROUP
        MOEFERRY_ERROR_INTERRUPTED

    enum:
        MOEFERRY_CPU
        MOEFERRY_CUDA
        MOEFERRY_ROCM

    ctypedef struct moeferry_device:
        int32_t type, id

    ctypedef struct moeferry_dtype:
        int32_t code, bits

    ctypedef struct moeferry_array:
        void* data
        moeferry_device device
        moeferry_dtype dtype
        int32_t ndim
        int64_t shape[2]
        int64_t strides[2]
        int32_t read_only

    ctypedef struct moeferry_layout:
        moeferry_array counts, offsets, slots, invalid
        int64_t align

    ctypedef struct moeferry_plan:
        int64_t num_rows, scratch_size

    ctypedef struct moeferry_plugin_info:
        const char* name
        const char* package
        const char* path
        const char* version
        const char* built_with
        const char* architectures
        int32_t usable
        const char* reason

    moeferry_status moeferry_route_plan(const moeferry_array*, int64_t, int64_t, moeferry_plan*)
    moeferry_status moeferry_route(
        const moeferry_array*, int64_t, const moeferry_layout*, const moeferry_array*, void*)
    moeferry_status moeferry_dispatch(
        const moeferry_array*, const moeferry_layout*, const moeferry_array*, void*)
    moeferry_status moeferry_combine(
        const moeferry_array*, const moeferry_layout*, const moeferry_array*, const moeferry_array*, void*)
    moeferry_status moeferry_dispatch_weighted(
        const moeferry_array*, const moeferry_layout*, const moeferry_array*, const moeferry_array*, void*)
    moeferry_status moeferry_combine_backward(
        const moeferry_array*, const moeferry_array*, const moeferry_layout*, const moeferry_array*,
        const moeferry_array*, const moeferry_array*, void*)
    int32_t moeferry_plugin_count()
    moeferry_status moeferry_plugin_query(int32_t, moeferry_plugin_info*)
    ctypedef moeferry_status (*moeferry_plugin_finder)(const char*, int32_t, char*, int32_t) noexcept
    void moeferry_set_plugin_finder(moeferry_plugin_finder)
    moeferry_status moeferry_prefer_hip_runtime(const char*)
    const char* moeferry_last_error()
    const char* moeferry_version()


cdef extern from "moeferry/group.h" nogil:
    ctypedef struct moeferry_group
    ctypedef struct moeferry_handle

    ctypedef struct moeferry_group_options:
        int32_t rank, size
        const char* transport
        const char* store
        const char* job
        double timeout
        int32_t (*interrupted)() noexcept nogil

    moeferry_status moeferry_group_options_from_env(moeferry_group_options*)
    moeferry_status moeferry_group_open(const moeferry_group_options*, moeferry_group**)
    void moeferry_group_close(moeferry_group*)
    const char* moeferry_group_transport(const moeferry_group*)
    moeferry_status moeferry_group_barrier(moeferry_group*)
    moeferry_status moeferry_group_decline(moeferry_group*, const char*)
    moeferry_status moeferry_group_route(
        moeferry_group*, const moeferry_array*, int64_t, int64_t, const moeferry_array*, const moeferry_array*,
        void*, moeferry_handle**)
    int64_t moeferry_handle_rows(const moeferry_handle*)
    void moeferry_handle_free(moeferry_handle*)
    moeferry_status moeferry_group_dispatch(
        moeferry_group*, const moeferry_handle*, const moeferry_array*, const moeferry_array*, void*)
    moeferry_status moeferry_group_combine(
        moeferry_group*, const moeferry_handle*, const moeferry_array*, const moeferry_array*,
        const moeferry_array*, void*)
