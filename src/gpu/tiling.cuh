// How dispatch and combine spread rows over threads.
//
// x runs along a row, and y and z over the tokens. A thread has one token: a loop would cost registers.
// A long row is split among blocks, so that a few tokens still fill the chip; short rows share a block.
#pragma once

#include <moeferry/plugin.h>

#include "runtime.cuh"

namespace moeferry::gpu {

constexpr int kRowThreads = 256;  // The most in a block.

// What one instruction loads or stores.
template <class Word, int kWords>
struct alignas(sizeof(Word) * kWords) Vector {
  Word words[kWords];
};

template <class V, int kCount>
struct Vectors {
  V vectors[kCount];
};

// The largest power of two, up to 16, that every row of both matrices starts and ends at a multiple of.
inline int common_alignment(moeferry_matrix a, moeferry_matrix b, int64_t row_bytes) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(a.data) | reinterpret_cast<uintptr_t>(b.data) | a.stride |
                        b.stride | row_bytes | 16;
  return bits & -bits;
}

// Below this size a kernel's time is the latency of memory, and above it the bandwidth.
inline bool are_few(const moeferry_routing& r, int64_t row_bytes) { return r.tokens * row_bytes < 8 << 20; }

// `Tile` is the kernel's Columns. A row is split evenly among blocks of up to `threads`, so that few idle.
template <class Tile, class Args>
Error launch_over_rows(void (*kernel)(Args), const Args& args, int64_t rows, int threads, Stream stream) {
  constexpr int64_t kMaxGridY = 65535;
  const int64_t threads_per_row = (args.row_bytes - 1) / sizeof(typename Tile::Values) + 1;
  const int64_t share = (threads_per_row - 1) / ((threads_per_row - 1) / threads + 1) + 1;
  int width = (share + kNarrowestWarp - 1) / kNarrowestWarp * kNarrowestWarp;
  while (width / 2 >= share) width /= 2;
  const dim3 block(width, threads / width);
  const int64_t groups = (rows - 1) / block.y + 1;
  const int64_t layers = (groups - 1) / kMaxGridY + 1;
  const dim3 grid((threads_per_row - 1) / block.x + 1, (groups - 1) / layers + 1, layers);
  return launch(kernel, grid, block, stream, args);
}

__device__ inline uint32_t own_row() {
  return (blockIdx.z * gridDim.y + blockIdx.y) * blockDim.y + threadIdx.y;
}
__device__ inline uint32_t grid_rows() { return gridDim.z * gridDim.y * blockDim.y; }
__device__ inline bool is_row(int32_t slot, const moeferry_routing& r) {
  return static_cast<uint32_t>(slot) < static_cast<uint32_t>(r.num_rows);
}

// This thread's vectors: the same ones in every row.
template <class V, int kVectorsPerThread>
class Columns {
 public:
  using Values = Vectors<V, kVectorsPerThread>;

  __device__ explicit Columns(int64_t row_bytes)
      : start_((int64_t{blockIdx.x} * kVectorsPerThread * blockDim.x + threadIdx.x) * sizeof(V)),
        step_(blockDim.x * sizeof(V)),
        left_(row_bytes - start_) {}

  // Zeros stand in for what lies past the end of the row.
  template <bool kOnce = false>
  __device__ Values load(moeferry_matrix from, int64_t row) const {
    const char* at = from.data + row * from.stride + start_;
    Values values{};
#pragma unroll
    for (int i = 0; i < kVectorsPerThread; ++i) {
      const V* vector = reinterpret_cast<const V*>(at + i * step_);
      if (i * step_ < left_) values.vectors[i] = kOnce ? load_once(vector) : *vector;
    }
    return values;
  }

  __device__ void store(moeferry_matrix to, int64_t row, Values values) const {
    char* at = to.data + row * to.stride + start_;
#pragma unroll
    for (int i = 0; i < kVectorsPerThread; ++i) {
      if (i * step_ < left_) *reinterpret_cast<V*>(at + i * step_) = values.vectors[i];
    }
  }

 private:
  int64_t start_;
  int step_;
  int64_t left_;
};

}  // namespace moeferry::gpu
