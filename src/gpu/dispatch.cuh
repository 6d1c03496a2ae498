// Reads each token once and writes it to each of its rows. The same threads zero the rows that get no token.
#pragma once

#include "formats.cuh"
#include "tiling.cuh"

namespace moeferry::gpu {

template <class Tile>
__device__ void zero_unused(const moeferry_routing& r, int64_t used, const Tile& columns,
                            moeferry_matrix rows) {
  const auto zero = [&](int64_t begin, int64_t end, int64_t step) {
#pragma unroll 1
    for (int64_t row = begin < 0 ? 0 : begin; row < end && row < r.num_rows; row += step) {
      columns.store(rows, row, {});
    }
  };
  zero(used + own_row(), r.num_rows, grid_rows());
  if (r.align == 1) return;
  for (int64_t e = own_row(); e < r.experts; e += grid_rows()) {
    zero(int64_t{r.offsets[e]} + r.counts[e], r.offsets[e + 1], 1);
  }
}

// A few tokens can come with much padding, which then needs threads of its own.
inline int rows_of_threads(const moeferry_routing& r) {
  return r.align > 1 && r.experts > r.tokens ? r.experts : r.tokens;
}

// Slots are loaded in batches: the compiler may not move a load ahead of the stores before it.
template <class Tile, int kBatch, bool kOnce = true>
__global__ void __launch_bounds__(kRowThreads) dispatch_kernel(moeferry_dispatch_args args) {
  const moeferry_routing& r = args.routing;
  const Tile columns(args.row_bytes);
  const int64_t used = r.offsets[r.experts];

  if (const int64_t token = own_row(); token < r.tokens) {
    const auto values = columns.template load<kOnce>(args.x, token);
    const int32_t* own_slots = r.slots + token * r.topk;
    for (int left = r.topk; left > 0; left -= kBatch, own_slots += kBatch) {
      int32_t slots[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) slots[i] = i < left ? own_slots[i] : -1;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (is_row(slots[i], r)) columns.store(args.out, slots[i], values);
      }
    }
  }
  zero_unused(r, used, columns, args.out);
}

template <class Tile, int kBatch = 8, bool kOnce = true>
Error dispatch_as(const moeferry_dispatch_args& args, int threads, Stream stream) {
  return launch_over_rows<Tile>(dispatch_kernel<Tile, kBatch, kOnce>, args, rows_of_threads(args.routing),
                                threads, stream);
}

inline Error dispatch(const moeferry_dispatch_args& args, Stream stream) {
  const int alignment = common_alignment(args.x, args.out, args.row_bytes);
  if (alignment == 16) {
    using V = Vector<uint32_t, 4>;
    const int topk = args.routing.topk;
    if (topk <= 2) return dispatch_as<Columns<V, 2>, 2, false>(args, 256, stream);
    if (topk <= 4 && !are_few(args.routing, args.row_bytes))
      return dispatch_as<Columns<V, 4>>(args, 128, stream);
    return dispatch_as<Columns<V, 1>>(args, 256, stream);
  }
  if (alignment >= 4) return dispatch_as<Columns<uint32_t, 2>>(args, 128, stream);
  if (alignment == 2) return dispatch_as<Columns<uint16_t, 2>>(args, 128, stream);
  return dispatch_as<Columns<uint8_t, 2>>(args, 128, stream);
}

template <class Format, class V>
__global__ void __launch_bounds__(kRowThreads) dispatch_weighted_kernel(moeferry_weighted_args args) {
  constexpr int kBatch = 2;
  const moeferry_routing& r = args.routing;
  const Columns<V, 2> columns(args.row_bytes);
  const int64_t used = r.offsets[r.experts];

  if (const int64_t token = own_row(); token < r.tokens) {
    const auto values = columns.load(args.tokens, token);
#pragma unroll 1
    for (uint32_t k = 0; k < static_cast<uint32_t>(r.topk); k += kBatch) {
      const Choices<kBatch> choices(args, token, k);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (!is_row(choices.slots[i], r)) continue;
        Sums<Format, typename Columns<V, 2>::Values> product;
        product.add(choices.weight(args, i), values);
        columns.store(args.rows, choices.slots[i], product.rounded());
      }
    }
  }
  zero_unused(r, used, columns, args.rows);
}

inline Error dispatch_weighted(const moeferry_weighted_args& args, Stream stream) {
  return with_types(args, [&](auto format, auto vector) {
    return launch_over_rows<Columns<decltype(vector), 2>>(
        dispatch_weighted_kernel<decltype(format), decltype(vector)>, args, rows_of_threads(args.routing),
        128, stream);
  });
}

}  // namespace moeferry::gpu
