// Every difference between CUDA and HIP. The HIP side is built and inspected, not yet run on AMD hardware.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#if !defined(__HIP__)
#include <cuda_runtime.h>
#elif __has_include(<hip/hip_runtime.h>)
#include <hip/hip_runtime.h>
#else
#include "hip_declarations.cuh"
#endif

namespace moeferry::gpu {

using ArchName = char[256];
constexpr int kNarrowestWarp = 32, kWidestWarp = 64;

#ifdef __HIP__

#define GPU(name) hip##name
#define ALL_LOADS_FIRST(threads) __launch_bounds__(threads)
constexpr char kName[] = "rocm";

inline hipError_t allocate_pinned(void** memory, size_t bytes) {
  return hipHostMalloc(memory, bytes, /* portable */ 1);
}
inline hipError_t free_pinned(void* memory) { return hipHostFree(memory); }

inline hipError_t get_arch(int device, ArchName& name) {
  hipDeviceProp_t properties{};
  const hipError_t error = hipGetDeviceProperties(&properties, device);
  std::memcpy(name, properties.gcnArchName, sizeof name);
  return error;
}

// Whether `code` runs on `arch`. Features (gfx942:xnack-) and generic targets are left for the runtime to
// judge.
inline bool runs_on(const char* code, const char* arch) {
  const size_t length = std::strcspn(code, ":");
  if (std::strstr(code, "-generic")) return true;
  return length == std::strcspn(arch, ":") && std::strncmp(code, arch, length) == 0;
}

#if __clang_major__ >= 19
__device__ inline int warp_size() { return __builtin_amdgcn_wavefrontsize(); }
#else
__device__ inline int warp_size() { return __AMDGCN_WAVEFRONT_SIZE; }
#endif
__device__ inline uint64_t ballot(bool vote) { return __builtin_amdgcn_uicmp(vote, 0, /* not equal */ 33); }
__device__ inline int count_bits(uint64_t mask) { return __builtin_popcountll(mask); }
__device__ inline uint32_t from_lane(uint32_t value, int lane) {
  return __builtin_amdgcn_ds_bpermute(4 * lane, value);
}
__device__ inline float from_float16(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }
__device__ inline uint16_t to_float16(float value) { return __builtin_bit_cast(uint16_t, _Float16(value)); }

// Rounds twice, as the CPU does.
__device__ inline float add_product(float sum, float a, float b) {
  float product = a * b;
  asm("" : "+v"(product));  // HIP's default -ffp-contract may override a pragma; it cannot see through this.
  return sum + product;
}

#else

#define GPU(name) cuda##name
// Unless it is told that one block is enough, ptxas saves registers by making loads wait for each other.
#define ALL_LOADS_FIRST(threads) __launch_bounds__(threads, 1)
constexpr char kName[] = "cuda";

inline cudaError_t allocate_pinned(void** memory, size_t bytes) {
  return cudaHostAlloc(memory, bytes, cudaHostAllocPortable);
}
inline cudaError_t free_pinned(void* memory) { return cudaFreeHost(memory); }

inline cudaError_t get_arch(int device, ArchName& name) {
  int major = 0, minor = 0;
  cudaError_t error = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  if (error == cudaSuccess) error = cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
  std::snprintf(name, sizeof name, "sm_%d%d", major, minor);
  return error;
}

// Whether `code` runs on `arch`: plain PTX on any later GPU, an "a" target on its own, the rest within a
// major.
inline bool runs_on(const char* code, const char* arch) {
  const char* number = std::strchr(code, '_');
  int built = 0, device = 0;
  char suffix = '\0';
  if (!number || std::sscanf(number, "_%d%c", &built, &suffix) < 1) return false;
  std::sscanf(arch, "sm_%d", &device);
  if (suffix == 'a') return device == built;
  const bool portable = code[0] == 'c' && !suffix;
  return device >= built && (portable || device / 10 == built / 10);
}

__device__ inline int warp_size() { return 32; }
__device__ inline uint64_t ballot(bool vote) { return __ballot_sync(~0u, vote); }
__device__ inline int count_bits(uint64_t mask) { return __popcll(mask); }
__device__ inline uint32_t from_lane(uint32_t value, int lane) { return __shfl_sync(~0u, value, lane); }

// Two instructions, in place of cuda_fp16.h and the time that it takes to compile for each architecture.
__device__ inline float from_float16(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
__device__ inline uint16_t to_float16(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// Rounds twice, as the CPU does.
__device__ inline float add_product(float sum, float a, float b) { return __fadd_rn(sum, __fmul_rn(a, b)); }

#endif

// Loads what will not be read again, so that the cache gives it up first.
template <class V>
__device__ V load_once(const V* from) {
#ifndef __HIP__
  if constexpr (sizeof(V) == sizeof(uint4)) {
    const uint4 words = __ldcs(reinterpret_cast<const uint4*>(from));
    return {{words.x, words.y, words.z, words.w}};
  } else
#endif
    return *from;
}

// `low` and `high` in one word, with ties rounded to even.
__device__ inline uint32_t to_bfloat16_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto narrow = [](float value) -> uint32_t {
    const uint32_t bits = __float_as_uint(value);
    return value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0;
  };
  return narrow(low) | narrow(high) << 16;
#endif
}

using Error = GPU(Error_t);
using Stream = GPU(Stream_t);

template <class... Args>
Error launch(void (*kernel)(Args...), dim3 grid, dim3 block, Stream stream, Args... args) {
  void* pointers[] = {&args...};
  return GPU(LaunchKernel)(reinterpret_cast<const void*>(kernel), grid, block, pointers, 0, stream);
}

}  // namespace moeferry::gpu
