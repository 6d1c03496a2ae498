// Enough of HIP to run the GPU plugin's own source on one CPU thread, with warps of __AMDGCN_WAVEFRONT_SIZE.
//
// Each thread of a block is a fiber, which runs until it has to wait. So this shows faults of indexing,
// alignment and launch sizes, and says nothing of a GPU's compiler, memory order or speed.
#pragma once

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>

#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(threads)

struct dim3 {
  dim3(uint32_t x = 1, uint32_t y = 1, uint32_t z = 1) : x(x), y(y), z(z) {}
  uint64_t size() const { return uint64_t{x} * y * z; }
  dim3 at(uint64_t index) const { return dim3(index % x, index / x % y, index / x / y); }
  uint32_t x, y, z;
};

enum hipError_t { hipSuccess, hipErrorInvalidConfiguration, hipErrorInsufficientDriver, hipErrorNoDevice };
enum hipMemcpyKind { hipMemcpyDefault };
using hipStream_t = void*;
struct hipDeviceProp_t {
  char gcnArchName[256] = MOEFERRY_ARCHITECTURES;
};

inline dim3 gridDim, blockDim;

namespace emulated {

constexpr uint32_t kMaxThreads = 1024, kWarp = __AMDGCN_WAVEFRONT_SIZE;

struct Thread {
  jmp_buf place;  // Unlike swapcontext, a jump makes no system call.
  dim3 index, block;
  bool has_waited, is_done;
  uint32_t offer;
  char stack[32 << 10];
};

inline Thread threads[kMaxThreads];
inline uint32_t current;
inline bool has_moved;  // whether any thread has got further in this round
inline jmp_buf scheduler;
inline std::function<void()> body;

inline void leave(jmp_buf here, jmp_buf there) {
  if (!_setjmp(here)) _longjmp(there, 1);
}

class Barrier {
 public:
  void wait(uint32_t members) {
    has_moved = true;
    const uint64_t open_at = (arrivals_++ / members + 1) * members;
    while (arrivals_ < open_at) leave(threads[current].place, scheduler);
  }

 private:
  uint64_t arrivals_ = 0;
};

inline Barrier block_barrier, warp_barriers[kMaxThreads / kWarp];

// Returns what `read` makes of the values that all threads of this warp offer.
template <class Read>
auto exchange(uint32_t value, Read read) {
  const uint32_t first = current / kWarp * kWarp,
                 members = std::min<uint32_t>(kWarp, blockDim.size() - first);
  threads[current].offer = value;
  warp_barriers[current / kWarp].wait(members);
  const auto result = read(&threads[first]);
  warp_barriers[current / kWarp].wait(members);
  return result;
}

inline void run_thread() {
  Thread& self = threads[current];
  leave(self.place, scheduler);
  for (uint64_t block = 0; block < gridDim.size(); ++block) {
    self.block = gridDim.at(block);
    self.has_waited = false;
    body();
    if (self.has_waited) block_barrier.wait(blockDim.size());  // The next block has the same shared memory.
  }
  self.is_done = has_moved = true;
  _longjmp(scheduler, 1);
}

inline void start(Thread& thread) {
  thread.index = blockDim.at(current), thread.is_done = false;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {thread.stack, 0, sizeof thread.stack};
  makecontext(&context, run_thread, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

inline hipError_t launch(dim3 grid, dim3 block, std::function<void()> kernel) {
  if (!grid.size() || !block.size() || block.size() > kMaxThreads || grid.y > 65535 || grid.z > 65535) {
    return hipErrorInvalidConfiguration;
  }
  gridDim = grid, blockDim = block, body = kernel, block_barrier = {};
  std::fill(std::begin(warp_barriers), std::end(warp_barriers), Barrier());
  for (current = 0; current < block.size(); ++current) start(threads[current]);
  for (uint32_t left = block.size(); left;) {
    has_moved = false;
    for (current = 0; current < block.size(); ++current) {
      if (threads[current].is_done) continue;
      leave(scheduler, threads[current].place);
      left -= threads[current].is_done;
    }
    if (!has_moved) std::abort();  // A barrier, or a warp, lacks some of its threads.
  }
  return hipSuccess;
}

}  // namespace emulated

#define threadIdx (emulated::threads[emulated::current].index)
#define blockIdx (emulated::threads[emulated::current].block)
// The arguments' types are gone by the time of this call, so it takes the caller's `kernel` and `args`.
#define hipLaunchKernel(erased, grid, block, ...) emulated::launch(grid, block, [&] { kernel(args...); })

inline void __syncthreads() {
  emulated::threads[emulated::current].has_waited = true;
  emulated::block_barrier.wait(blockDim.size());
}
inline int atomicAdd(int* to, int value) { return (*to += value) - value; }
inline float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }

inline uint64_t __builtin_amdgcn_uicmp(uint32_t value, uint32_t other, int /* not equal */) {
  return emulated::exchange(value != other, [](const emulated::Thread* warp) {
    uint64_t mask = 0;
    for (uint32_t lane = 0; lane < emulated::kWarp; ++lane) mask |= uint64_t{warp[lane].offer} << lane;
    return mask;
  });
}

inline uint32_t __builtin_amdgcn_ds_bpermute(uint32_t byte, uint32_t value) {
  return emulated::exchange(
      value, [&](const emulated::Thread* warp) { return warp[byte / 4 % emulated::kWarp].offer; });
}

inline hipError_t hipGetDeviceCount(int* count) { return *count = 1, hipSuccess; }
inline hipError_t hipGetDevice(int* device) { return *device = 0, hipSuccess; }
inline hipError_t hipSetDevice(int) { return hipSuccess; }
inline hipError_t hipGetDeviceProperties(hipDeviceProp_t*, int) { return hipSuccess; }
inline const char* hipGetErrorString(hipError_t) { return "no GPU takes a launch of this size"; }

// Only groups use these, and they are not tested here.
#define hipHostMalloc(...) hipErrorNoDevice
#define hipHostFree(...) hipErrorNoDevice
#define hipMemcpyAsync(...) hipErrorNoDevice
#define hipMemcpy2DAsync(...) hipErrorNoDevice
#define hipStreamSynchronize(...) hipErrorNoDevice
