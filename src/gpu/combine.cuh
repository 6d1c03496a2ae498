// Gathers each token's rows and sums them in float32, in the order of its choices.
#pragma once

#include "formats.cuh"
#include "tiling.cuh"

namespace moeferry::gpu {

// kBatch rows are requested before the first is used, which hides the latency of memory.
template <class Format, class V, int kBatch>
__global__ void __launch_bounds__(kRowThreads) combine_kernel(moeferry_weighted_args args) {
  using Values = typename Columns<V>::Values;
  const moeferry_routing& r = args.routing;
  const Columns<V> columns(args.row_bytes);

  for (int64_t token = first_row(); token < r.tokens; token += row_step()) {
    Sums<Format, Values> sums;
#pragma unroll 1
    for (uint32_t k = 0; k < static_cast<uint32_t>(r.topk); k += kBatch) {
      const Choices<kBatch> choices(args, token, k);
      Values values[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (is_row(choices.slots[i], r)) values[i] = columns.load(args.rows, choices.slots[i]);
      }
      // A dropped choice adds 0 * 0, whatever its weight.
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        sums.add(is_row(choices.slots[i], r) ? choices.weight(args, i) : 0, values[i]);
    }
    columns.store(args.tokens, token, sums.rounded());
  }
}

inline Error combine(const moeferry_weighted_args& args, Stream stream) {
  return with_types(args, [&](auto format, auto vector) {
    using Format = decltype(format);
    using V = decltype(vector);
    auto kernel = combine_kernel<Format, V, 4>;
    // Registers for rows that do not exist would only keep other threads off the multiprocessor.
    if constexpr (sizeof(V) == 16) {
      if (args.routing.topk <= 2) kernel = combine_kernel<Format, V, 2>;
    }
    return launch_over_rows(kernel, args, args.routing.tokens, sizeof(V), stream);
  });
}

}  // namespace moeferry::gpu
