// Reads each token once and writes it to each of its rows. The same threads zero the rows that get no token.
#pragma once

#include "tiling.cuh"

namespace moeferry::gpu {

template <class V>
__global__ void __launch_bounds__(kRowThreads) dispatch_kernel(moeferry_dispatch_args args) {
  // Slots are loaded in batches: the compiler may not move a load ahead of the stores before it.
  constexpr int kBatch = 8;
  const moeferry_routing& r = args.routing;
  const Columns<V> columns(args.row_bytes);
  const int64_t used = r.offsets[r.experts];

  for (int64_t token = first_row(); token < r.tokens; token += row_step()) {
    const auto values = columns.load(args.x, token);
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

  const auto zero = [&](int64_t begin, int64_t end, int64_t step) {
#pragma unroll 1
    for (int64_t row = begin < 0 ? 0 : begin; row < end && row < r.num_rows; row += step) {
      columns.store(args.out, row, {});
    }
  };
  zero(used + first_row(), r.num_rows, row_step());
  if (r.align == 1) return;
  for (int64_t e = first_row(); e < r.experts; e += row_step()) {
    zero(int64_t{r.offsets[e]} + r.counts[e], r.offsets[e + 1], 1);
  }
}

template <class V>
Error dispatch_as(const moeferry_dispatch_args& args, Stream stream) {
  // A few tokens can come with much padding, which then needs threads of its own.
  const moeferry_routing& r = args.routing;
  const int rows = r.align > 1 && r.experts > r.tokens ? r.experts : r.tokens;
  return launch_over_rows(dispatch_kernel<V>, args, rows, sizeof(V), stream);
}

inline Error dispatch(const moeferry_dispatch_args& args, Stream stream) {
  const int alignment = common_alignment(args.x, args.out, args.row_bytes);
  if (alignment == 16) return dispatch_as<Vector<uint32_t, 4>>(args, stream);
  if (alignment >= 4) return dispatch_as<uint32_t>(args, stream);
  if (alignment == 2) return dispatch_as<uint16_t>(args, stream);
  return dispatch_as<uint8_t>(args, stream);
}

}  // namespace moeferry::gpu
