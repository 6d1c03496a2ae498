// Gathers each token's rows and sums them in float32, in the order of its choices.
#pragma once

#include "formats.cuh"
#include "tiling.cuh"

namespace moeferry::gpu {

// kBatch rows are requested before the first is used, which hides the latency of memory. With
// kOnePass there are no more choices than that, and the sums need not stay in registers.
template <class Format, class Tile, int kBatch, bool kOnePass>
__global__ void __launch_bounds__(kRowThreads) combine_kernel(moeferry_weighted_args args) {
  using Values = typename Tile::Values;
  const moeferry_routing& r = args.routing;
  const Tile columns(args.row_bytes);

  if (const int64_t token = own_row(); token < r.tokens) {
    Sums<Format, Values> sums;
#pragma unroll 1
    for (uint32_t k = 0; k < (kOnePass ? kBatch : static_cast<uint32_t>(r.topk)); k += kBatch) {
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

template <class Format, class Tile, int kBatch, bool kOnePass = false>
Error combine_as(const moeferry_weighted_args& args, int threads, Stream stream) {
  return launch_over_rows<Tile>(combine_kernel<Format, Tile, kBatch, kOnePass>, args, args.routing.tokens,
                                threads, stream);
}

inline Error combine(const moeferry_weighted_args& args, Stream stream) {
  return with_types(args, [&](auto format, auto vector) {
    using Format = decltype(format);
    using V = decltype(vector);
    // Four loads in flight fill the memory system. More pay only where they save a trip to memory.
    if constexpr (sizeof(V) == 16) {
      const int topk = args.routing.topk;
      const bool few = are_few(args.routing, args.row_bytes);
      if (topk == 1 && !few) return combine_as<Format, Columns<V, 4>, 1, true>(args, 128, stream);
      if (topk <= 2) return combine_as<Format, Columns<V, 2>, 2, true>(args, few ? 128 : 64, stream);
      if (topk <= 4) return combine_as<Format, Columns<V, 1>, 4, true>(args, 128, stream);
      return combine_as<Format, Columns<V, 1>, 8>(args, 128, stream);
    } else {
      return combine_as<Format, Columns<V, 2>, 2>(args, 128, stream);
    }
  });
}

}  // namespace moeferry::gpu
