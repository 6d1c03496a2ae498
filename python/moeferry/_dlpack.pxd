# The part of the DLPack ABI that a consumer reads.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef enum:
    DL_CUDA_HOST = 3
    DL_ROCM_HOST = 11
    DL_CUDA_MANAGED = 13
    DL_COMPLEX = 5
    DL_FLAG_READ_ONLY = 1
    DL_FLAG_IS_COPIED = 2

cdef struct DLTensor:
    void* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset

cdef struct DLManagedTensorVersioned:
    uint32_t major
    uint32_t minor
    void* manager_ctx
    void* deleter
    uint64_t flags
    DLTensor tensor

# The table of C functions that an array type may offer as __dlpack_c_exchange_api__.
cdef struct DLPackExchangeAPI:
    uint32_t major
    uint32_t minor
    void* previous
    void* allocate
    void* managed_from_object
    void* managed_to_object
    int (*describe)(void* array, DLTensor* out) noexcept
    int (*current_stream)(int32_t device_type, int32_t device_id, void** out) noexcept
