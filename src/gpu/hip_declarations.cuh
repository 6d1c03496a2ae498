// The part of <hip/hip_runtime.h> that the plugin uses, for ROCm 6 runtimes that are packaged without
// headers.
#pragma once

#include <cstddef>
#include <cstdint>

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __launch_bounds__(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))

struct dim3 {
  constexpr dim3(uint32_t x = 1, uint32_t y = 1, uint32_t z = 1) : x(x), y(y), z(z) {}
  uint32_t x, y, z;
};

enum hipError_t : int { hipSuccess = 0, hipErrorInsufficientDriver = 35, hipErrorNoDevice = 100 };
enum hipMemcpyKind : int { hipMemcpyDefault = 4 };
using hipStream_t = struct ihipStream_t*;

// The R0600 layout, which the symbol's name pins.
struct alignas(8) hipDeviceProp_t {
  char before[1160];
  char gcnArchName[256];
  char after[56];
};
#define hipGetDeviceProperties hipGetDevicePropertiesR0600

extern "C" {
hipError_t hipGetDeviceCount(int* count);
hipError_t hipGetDevice(int* device);
hipError_t hipSetDevice(int device);
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device);
hipError_t hipLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** args, size_t shared,
                           hipStream_t);
hipError_t hipHostMalloc(void** memory, size_t bytes, unsigned flags);
hipError_t hipHostFree(void* memory);
hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind, hipStream_t);
hipError_t hipMemcpy2DAsync(void* to, size_t to_stride, const void* from, size_t from_stride,
                            size_t row_bytes, size_t rows, hipMemcpyKind, hipStream_t);
hipError_t hipStreamSynchronize(hipStream_t);
const char* hipGetErrorString(hipError_t error);
}

#define MOEFERRY_DIM3(name) \
  dim3(__builtin_amdgcn_##name##_x(), __builtin_amdgcn_##name##_y(), __builtin_amdgcn_##name##_z())
#define threadIdx MOEFERRY_DIM3(workitem_id)
#define blockIdx MOEFERRY_DIM3(workgroup_id)
#define blockDim MOEFERRY_DIM3(workgroup_size)
// AMD counts a grid in threads.
#define gridDim                                                                          \
  dim3(MOEFERRY_DIM3(grid_size).x / blockDim.x, MOEFERRY_DIM3(grid_size).y / blockDim.y, \
       MOEFERRY_DIM3(grid_size).z / blockDim.z)

__device__ inline void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

__device__ inline int atomicAdd(int* to, int value) {
  return __atomic_fetch_add(to, value, __ATOMIC_RELAXED);
}
__device__ inline float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
__device__ inline uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }
