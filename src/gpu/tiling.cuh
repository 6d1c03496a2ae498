// How dispatch and combine spread rows over threads.
//
// x runs along a row, and y and z over the tokens. A thread has one token: a loop would cost registers.
// A long row is split among blocks, so that a few tokens still fill the chip; short rows share a block.
#pragma once

#include <moeferry/plugin.h>

#include "runtime.cuh"

namespace moeferry::gpu {

constexpr int kRowThreads = 256;       // The most in a block.
constexpr int kTeam = kNarrowestWarp;  // The most threads that can count on being in one warp.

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
// It gets whole teams, or a power of two that is at least `narrowest`.
template <class Tile, class Args>
Error launch_over_rows(void (*kernel)(Args), const Args& args, int64_t rows, int threads, Stream stream,
                       int narrowest) {
  constexpr int64_t kMaxGridY = 65535;
  const int64_t threads_per_row = Tile::threads_for(args.row_bytes);
  const int64_t share = (threads_per_row - 1) / ((threads_per_row - 1) / threads + 1) + 1;
  int width = (share + kTeam - 1) / kTeam * kTeam;
  while (width / 2 >= share && width > narrowest) width /= 2;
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

// The value of one member of this thread's team, which is `size` neighbours in a row. All must ask at once.
__device__ inline uint32_t from_member(uint32_t value, int member, int size) {
  if (size == 1) return value;
  return from_lane(value, ((threadIdx.y * blockDim.x + threadIdx.x) & -size) + member);
}

// This thread's vectors: the same ones in every row. A team takes a run of them, and a thread's are a
// constant distance apart, which costs no instruction.
template <class V, int kVectorsPerThread>
class Columns {
 public:
  using Values = Vectors<V, kVectorsPerThread>;

  static int64_t threads_for(int64_t row_bytes) {
    const int64_t vectors = row_bytes / sizeof(V), rest = vectors % kRun;
    return vectors / kRun * kTeam + (rest < kTeam ? rest : kTeam);
  }

  __device__ explicit Columns(int64_t row_bytes) {
    const uint64_t thread = uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
    start_ = (thread / kTeam * kRun + thread % kTeam) * sizeof(V);
#pragma unroll
    for (int i = 0; i < kVectorsPerThread; ++i) has_[i] = start_ + i * kTeam * int{sizeof(V)} < row_bytes;
  }

  // Zeros stand in for what lies past the end of the row, and for a row that is not `wanted`.
  template <bool kOnce = false>
  __device__ Values load(moeferry_matrix from, uint32_t row, bool wanted = true) const {
    const V* first = at(from, row);
    Values values{};
#pragma unroll
    for (int i = 0; i < kVectorsPerThread; ++i) {
      if (wanted && has_[i]) values.vectors[i] = kOnce ? load_once(first + i * kTeam) : first[i * kTeam];
    }
    return values;
  }

  __device__ void store(moeferry_matrix to, uint32_t row, Values values, bool wanted = true) const {
    V* first = at(to, row);
#pragma unroll
    for (int i = 0; i < kVectorsPerThread; ++i) {
      if (wanted && has_[i]) first[i * kTeam] = values.vectors[i];
    }
  }

 private:
  static constexpr int kRun = kTeam * kVectorsPerThread;

  __device__ V* at(moeferry_matrix matrix, uint32_t row) const {
    return reinterpret_cast<V*>(matrix.data + start_ + row * static_cast<uint64_t>(matrix.stride));
  }

  int64_t start_;
  bool has_[kVectorsPerThread];
};

}  // namespace moeferry::gpu
