// The dot product of each token with each of its rows, and with it the whole of combine's backward pass.
//
// A block takes whole rows, for a few of one token's choices, so its sums need no atomics and no scratch
// memory. They are taken in an order that depends only on the length of a row.
#pragma once

#include "formats.cuh"

namespace moeferry::gpu {

constexpr int kDotThreads = 256;
constexpr int kDotLoads = 4;  // The vectors of rows that a thread has in flight.

__device__ inline float sum_over_warp(float value) {
  const int lane = threadIdx.x % warp_size();
  for (int step = warp_size() / 2; step > 0; step /= 2)
    value += __uint_as_float(from_lane(__float_as_uint(value), lane ^ step));
  return value;
}

template <class Values>
__device__ Values& vector_at(moeferry_matrix matrix, int64_t row, int64_t byte) {
  return *reinterpret_cast<Values*>(matrix.data + row * matrix.stride + byte);
}

// Zeroes the rows that no choice has, a block at a time.
template <class Values>
__device__ void zero_spare_rows(const moeferry_routing& r, moeferry_matrix rows, int64_t row_bytes) {
  const auto zero = [&](int64_t begin, int64_t end, int64_t step) {
#pragma unroll 1
    for (int64_t row = begin < 0 ? 0 : begin; row < end && row < r.num_rows; row += step) {
#pragma unroll 1
      for (int64_t at = threadIdx.x * sizeof(Values); at < row_bytes; at += blockDim.x * sizeof(Values))
        vector_at<Values>(rows, row, at) = {};
    }
  };
  zero(int64_t{r.offsets[r.experts]} + blockIdx.x, r.num_rows, gridDim.x);
  for (int64_t e = blockIdx.x; r.align > 1 && e < r.experts; e += gridDim.x) {
    zero(int64_t{r.offsets[e]} + r.counts[e], r.offsets[e + 1], 1);
  }
}

// Writes the dot products to `dots`. If there is a `scaled`, each token times its weights goes there too.
template <class Format, class V, int kBatch>
__global__ void __launch_bounds__(kDotThreads) dot_kernel(moeferry_backward_args all, uint32_t batches) {
  using Values = Vectors<V, 1>;
  using Elements = Sums<Format, Values>;
  constexpr int kSteps = kDotLoads / kBatch;
  __shared__ float partial[kBatch][kDotThreads / kNarrowestWarp];
  const moeferry_weighted_args& args = all.inputs;
  const moeferry_routing& r = args.routing;
  const uint32_t topk = r.topk, warps = blockDim.x / warp_size(), step = blockDim.x * sizeof(V);

  for (uint32_t job = blockIdx.x; job < r.tokens * batches; job += gridDim.x) {
    const int64_t token = job / batches;
    const uint32_t first = job % batches * kBatch;
    Choice choices[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) choices[i] = Choice(args, token, first + i);

    float sums[kBatch] = {};
#pragma unroll 1
    for (int64_t start = threadIdx.x * sizeof(V); start < args.row_bytes; start += kSteps * step) {
      Values x[kSteps] = {}, rows[kSteps][kBatch] = {};
#pragma unroll
      for (int s = 0; s < kSteps; ++s) {
        const int64_t at = start + s * step;
        if (at >= args.row_bytes) continue;
        x[s] = vector_at<Values>(args.tokens, token, at);
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (is_row(choices[i].slot, r)) rows[s][i] = vector_at<Values>(args.rows, choices[i].slot, at);
        }
      }
#pragma unroll
      for (int s = 0; s < kSteps; ++s) {
        const int64_t at = start + s * step;
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
#pragma unroll
          for (int e = 0; e < Elements::kElements; ++e)
            sums[i] += Elements::element(x[s], e) * Elements::element(rows[s][i], e);
          if (!all.scaled.data || at >= args.row_bytes || !is_row(choices[i].slot, r)) continue;
          Elements product;
          product.add(choices[i].weight(args), x[s]);
          vector_at<Values>(all.scaled, choices[i].slot, at) = product.rounded();
        }
      }
    }

#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      // A dropped choice gives 0 even if the token holds a NaN.
      const float sum = sum_over_warp(is_row(choices[i].slot, r) ? sums[i] : 0);
      if (threadIdx.x % warp_size() == 0) partial[i][threadIdx.x / warp_size()] = sum;
    }
    __syncthreads();
    if (threadIdx.x < kBatch && first + threadIdx.x < topk) {
      float sum = 0;
#pragma unroll 1
      for (uint32_t warp = 0; warp < warps; ++warp) sum += partial[threadIdx.x][warp];
      store_weight(all.dots, args.weight_type, token, first + threadIdx.x, sum);
    }
    __syncthreads();
  }
  if (all.scaled.data) zero_spare_rows<Values>(r, all.scaled, args.row_bytes);
}

template <class Format, class V, int kBatch>
Error dot_as(const moeferry_backward_args& all, Stream stream) {
  // AMD counts a grid in threads, in 32 bits.
  constexpr uint32_t kMaxBlocks = 1 << 20;
  const moeferry_routing& r = all.inputs.routing;
  const uint32_t batches = (r.topk - 1) / kBatch + 1;
  uint32_t blocks = r.tokens * batches;
  if (all.scaled.data && r.align > 1 && blocks < uint32_t(r.experts)) blocks = r.experts;  // For the padding.
  // A thread with several vectors to read spends less of its time on the sums across threads.
  int threads = kWidestWarp;
  while (threads < kDotThreads && all.inputs.row_bytes > 4 * threads * int64_t{sizeof(V)}) threads *= 2;
  return launch(dot_kernel<Format, V, kBatch>, blocks < kMaxBlocks ? blocks : kMaxBlocks, threads, stream,
                all, batches);
}

inline Error combine_backward(const moeferry_backward_args& all, Stream stream) {
  const moeferry_weighted_args& args = all.inputs;
  const int alignment =
      common_alignment(args.tokens, args.rows, common_alignment(all.scaled, {}, args.row_bytes));
  return with_types(args.row_type, alignment, [&](auto format, auto vector) {
    using Format = decltype(format);
    using V = decltype(vector);
    // With many tokens, a block that takes several choices reads its token once for all of them.
    if constexpr (sizeof(V) == 16) {
      const int topk = args.routing.topk;
      if (topk > 1 && !are_few(args.routing, args.row_bytes))
        return topk == 2 ? dot_as<Format, V, 2>(all, stream) : dot_as<Format, V, 4>(all, stream);
    }
    // A block for each choice fills the chip sooner, and the cache serves the token to the others.
    return dot_as<Format, V, 1>(all, stream);
  });
}

inline Error dot_rows(const moeferry_weighted_args& args, Stream stream) {
  moeferry_backward_args all{args, {}, args.weights};
  all.inputs.weights = {};
  return combine_backward(all, stream);
}

}  // namespace moeferry::gpu
