// The dot product of each token with each of its rows.
//
// A block takes whole rows, for a few of one token's choices, so its sums need no atomics and no scratch
// memory, and are taken in the same order on every run.
#pragma once

#include "formats.cuh"

namespace moeferry::gpu {

constexpr int kDotThreads = 256;
constexpr int kDotBatch = 4;

__device__ inline float sum_over_warp(float value) {
  const int lane = threadIdx.x % warp_size();
  for (int step = warp_size() / 2; step > 0; step /= 2)
    value += __uint_as_float(from_lane(__float_as_uint(value), lane ^ step));
  return value;
}

template <class Format, class V>
__global__ void __launch_bounds__(kDotThreads) dot_kernel(moeferry_weighted_args args, uint32_t batches) {
  using Values = Vectors<V, 1>;
  using Elements = Sums<Format, Values>;
  __shared__ float partial[kDotBatch][kDotThreads / kNarrowestWarp];
  const moeferry_routing& r = args.routing;
  const uint32_t topk = r.topk, warps = blockDim.x / warp_size();

  for (uint32_t job = blockIdx.x; job < r.tokens * batches; job += gridDim.x) {
    const int64_t token = job / batches;
    const uint32_t first = job % batches * kDotBatch;
    int32_t slots[kDotBatch];
#pragma unroll
    for (int i = 0; i < kDotBatch; ++i) slots[i] = first + i < topk ? r.slots[token * topk + first + i] : -1;

    float sums[kDotBatch] = {};
#pragma unroll 1
    for (int64_t at = threadIdx.x * sizeof(V); at < args.row_bytes; at += blockDim.x * sizeof(V)) {
      const auto load = [&](moeferry_matrix from, int64_t row) {
        return *reinterpret_cast<const Values*>(from.data + row * from.stride + at);
      };
      const Values x = load(args.tokens, token);
      Values rows[kDotBatch] = {};
#pragma unroll
      for (int i = 0; i < kDotBatch; ++i) {
        if (is_row(slots[i], r)) rows[i] = load(args.rows, slots[i]);
      }
#pragma unroll
      for (int i = 0; i < kDotBatch; ++i) {
#pragma unroll
        for (int e = 0; e < Elements::kElements; ++e)
          sums[i] += Elements::element(x, e) * Elements::element(rows[i], e);
      }
    }

#pragma unroll
    for (int i = 0; i < kDotBatch; ++i) {
      // A dropped choice gives 0 even if the token holds a NaN.
      const float sum = sum_over_warp(is_row(slots[i], r) ? sums[i] : 0);
      if (threadIdx.x % warp_size() == 0) partial[i][threadIdx.x / warp_size()] = sum;
    }
    __syncthreads();
    if (threadIdx.x < kDotBatch && first + threadIdx.x < topk) {
      float sum = 0;
#pragma unroll 1
      for (uint32_t warp = 0; warp < warps; ++warp) sum += partial[threadIdx.x][warp];
      store_weight(args, token, first + threadIdx.x, sum);
    }
    __syncthreads();
  }
}

inline Error dot_rows(const moeferry_weighted_args& args, Stream stream) {
  // AMD counts a grid in threads, in 32 bits.
  constexpr uint32_t kMaxBlocks = 1 << 20;
  const uint32_t batches = (args.routing.topk - 1) / kDotBatch + 1, jobs = args.routing.tokens * batches;
  return with_types(args, [&](auto format, auto vector) {
    // A thread with several vectors to read spends less of its time on the sums across threads.
    int threads = kWidestWarp;
    while (threads < kDotThreads && args.row_bytes > 4 * threads * int64_t{sizeof vector}) threads *= 2;
    return launch(dot_kernel<decltype(format), decltype(vector)>, jobs < kMaxBlocks ? jobs : kMaxBlocks,
                  threads, stream, args, batches);
  });
}

}  // namespace moeferry::gpu
