// Reads each token once and writes it to each of its rows. The same threads zero the rows that get no token.
#pragma once

#include "formats.cuh"
#include "tiling.cuh"

namespace moeferry::gpu {

template <class Tile>
__device__ void zero_unused(const moeferry_routing& r, int32_t used, const Tile& columns,
                            moeferry_matrix rows) {
  if (used == r.num_rows && r.align == 1) return;
  const auto zero = [&](int64_t begin, int64_t end, int64_t step) {
#pragma unroll 1
    for (int64_t row = begin < 0 ? 0 : begin; row < end && row < r.num_rows; row += step) {
      columns.store(rows, row, {});
    }
  };
  zero(int64_t{used} + own_row(), r.num_rows, grid_rows());
  if (r.align == 1) return;
  for (int64_t e = own_row(); e < r.experts; e += grid_rows()) {
    zero(int64_t{r.offsets[e]} + r.counts[e], r.offsets[e + 1], 1);
  }
}

// A few tokens can come with much padding, which then needs threads of its own.
inline int rows_of_threads(const moeferry_routing& r) {
  return r.align > 1 && r.experts > r.tokens ? r.experts : r.tokens;
}

// Each member of a team of kBatch reads one slot for all. With kOnePass there are no more choices than
// kBatch.
template <class Tile, int kBatch, bool kOnePass>
__global__ void __launch_bounds__(kRowThreads) dispatch_kernel(moeferry_dispatch_args args) {
  const moeferry_routing& r = args.routing;
  const uint32_t token = own_row(), topk = r.topk;
  const bool is_token = token < static_cast<uint32_t>(r.tokens);
  const Tile columns(args.row_bytes);
  constexpr bool kOnce = kBatch > 1;  // The hint slows a plain copy down.
  const auto values = columns.template load<kOnce>(args.x, token, is_token);
  const int32_t used = r.offsets[r.experts];

#pragma unroll 1
  for (uint32_t first = 0; first < (kOnePass ? 1 : topk); first += kBatch) {
    const uint32_t k = first + threadIdx.x % kBatch;
    const int32_t own = is_token && k < topk ? r.slots[token * topk + k] : -1;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int32_t slot = from_member(own, i, kBatch);
      columns.store(args.out, slot, values, is_row(slot, r));
    }
  }
  zero_unused(r, used, columns, args.out);
}

template <class Tile, int kBatch = 8, bool kOnePass = false>
Error dispatch_as(const moeferry_dispatch_args& args, int threads, Stream stream) {
  return launch_over_rows<Tile>(dispatch_kernel<Tile, kBatch, kOnePass>, args, rows_of_threads(args.routing),
                                threads, stream, kBatch);
}

// A few tokens are spread thinly, so that their stores leave from many multiprocessors at once.
template <class V, int kBatch>
Error dispatch_in_one_pass(const moeferry_dispatch_args& args, Stream stream) {
  constexpr int kThin = kBatch > 8 ? 1 : 2;
  if (are_few(args.routing, args.row_bytes))
    return dispatch_as<Columns<V, kThin>, kBatch, true>(args, 64 * kThin, stream);
  return dispatch_as<Columns<V, 4>, kBatch, true>(args, 256, stream);
}

inline Error dispatch(const moeferry_dispatch_args& args, Stream stream) {
  const int alignment = common_alignment(args.x, args.out, args.row_bytes);
  if (alignment == 16) {
    using V = Vector<uint32_t, 4>;
    const int topk = args.routing.topk;
    if (topk <= 1) return dispatch_as<Columns<V, 2>, 1, true>(args, 128, stream);
    if (topk <= 2) return dispatch_in_one_pass<V, 2>(args, stream);
    if (topk <= 4) return dispatch_in_one_pass<V, 4>(args, stream);
    if (topk <= 8) return dispatch_in_one_pass<V, 8>(args, stream);
    if (topk <= 16) return dispatch_in_one_pass<V, 16>(args, stream);
    return dispatch_as<Columns<V, 2>>(args, 128, stream);
  }
  if (alignment >= 4) return dispatch_as<Columns<uint32_t, 2>>(args, 128, stream);
  if (alignment == 2) return dispatch_as<Columns<uint16_t, 2>>(args, 128, stream);
  return dispatch_as<Columns<uint8_t, 2>>(args, 128, stream);
}

constexpr int kWeightedBatch = 8;

template <class Format, class V>
__global__ void __launch_bounds__(kRowThreads) dispatch_weighted_kernel(moeferry_weighted_args args) {
  constexpr int kBatch = kWeightedBatch;
  const moeferry_routing& r = args.routing;
  const Columns<V, 2> columns(args.row_bytes);
  const int32_t used = r.offsets[r.experts];

  const uint32_t token = own_row(), topk = r.topk;
  const auto values = columns.load(args.tokens, token, token < static_cast<uint32_t>(r.tokens));

#pragma unroll 1
  for (uint32_t first = 0; first < topk; first += kBatch) {
    const Choice own(args, token, first + threadIdx.x % kBatch);
    const uint32_t weight = __float_as_uint(own.weight(args));
#pragma unroll 1
    for (int i = 0; i < kBatch && first + i < topk; ++i) {
      const int32_t slot = from_member(own.slot, i, kBatch);
      Sums<Format, typename Columns<V, 2>::Values> product;
      product.add(__uint_as_float(from_member(weight, i, kBatch)), values);
      columns.store(args.rows, slot, product.rounded(), is_row(slot, r));
    }
  }
  zero_unused(r, used, columns, args.rows);
}

inline Error dispatch_weighted(const moeferry_weighted_args& args, Stream stream) {
  return with_types(args, [&](auto format, auto vector) {
    return launch_over_rows<Columns<decltype(vector), 2>>(
        dispatch_weighted_kernel<decltype(format), decltype(vector)>, args, rows_of_threads(args.routing),
        128, stream, kWeightedBatch);
  });
}

}  // namespace moeferry::gpu
