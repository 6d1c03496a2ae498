// Gathers each token's rows and sums them in float32, in the order of its choices.
#pragma once

#include "formats.cuh"
#include "tiling.cuh"

namespace moeferry::gpu {

// kBatch rows are requested before the first is used, which hides the latency of memory. Each member of a
// team reads one choice for all. With kOnePass there are no more choices than kBatch.
template <class Format, class Tile, int kBatch, bool kOnePass>
__global__ void ALL_LOADS_FIRST(kRowThreads) combine_kernel(moeferry_weighted_args args) {
  using Values = typename Tile::Values;
  constexpr bool kOnce = kBatch > 8;  // Only a few tokens get such a batch. The hint slows many down.
  const moeferry_routing& r = args.routing;
  const uint32_t token = own_row(), topk = r.topk;
  const Tile columns(args.row_bytes);

  Sums<Format, Values> sums;
#pragma unroll 1
  for (uint32_t first = 0; first < (kOnePass ? 1 : topk); first += kBatch) {
    const Choice own(args, token, first + threadIdx.x % kBatch);
    Values values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int32_t slot = from_member(own.slot, i, kBatch);
      values[i] = columns.template load<kOnce>(args.rows, slot, is_row(slot, r));
    }
    const uint32_t weight = __float_as_uint(own.weight(args));
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (i > kBatch / 2 && first + i >= topk) break;
      sums.add(__uint_as_float(from_member(weight, i, kBatch)), values[i]);
    }
  }
  columns.store(args.tokens, token, sums.rounded(), token < static_cast<uint32_t>(r.tokens));
}

template <class Format, class Tile, int kBatch, bool kOnePass>
Error combine_as(const moeferry_weighted_args& args, Stream stream) {
  return launch_over_rows<Tile>(combine_kernel<Format, Tile, kBatch, kOnePass>, args, args.routing.tokens,
                                128, stream, kBatch);
}

inline Error combine(const moeferry_weighted_args& args, Stream stream) {
  return with_types(args, [&](auto format, auto vector) {
    using Format = decltype(format);
    using V = decltype(vector);
    // Four to eight loads in flight fill the memory system. More pay only where they save a trip to memory.
    if constexpr (sizeof(V) == 16) {
      const int topk = args.routing.topk;
      const bool few = are_few(args.routing, args.row_bytes);
      if (topk == 1 && few) return combine_as<Format, Columns<V, 2>, 1, true>(args, stream);
      if (topk == 1) return combine_as<Format, Columns<V, 4>, 1, true>(args, stream);
      if (topk <= 2) return combine_as<Format, Columns<V, 2>, 2, true>(args, stream);
      if (topk <= 4) return combine_as<Format, Columns<V, 2>, 4, true>(args, stream);
      if (topk <= 8) return combine_as<Format, Columns<V, 1>, 8, true>(args, stream);
      if (topk <= 16 && few) return combine_as<Format, Columns<V, 1>, 16, true>(args, stream);
      return combine_as<Format, Columns<V, 2>, 4, false>(args, stream);
    } else {
      return combine_as<Format, Columns<V, 2>, 2, false>(args, stream);
    }
  });
}

}  // namespace moeferry::gpu
