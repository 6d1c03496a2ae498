// Gathers each token's rows and sums them in float32, in the order of its choices.
#pragma once

#include "tiling.cuh"

namespace moeferry::gpu {

// A format converts between a float and the low kBits of a word.
struct Float32 {
  using Element = uint32_t;
  static constexpr int kBits = 32;
  __device__ static float widen(uint32_t bits) { return __uint_as_float(bits); }
  __device__ static uint32_t narrow(float value) { return __float_as_uint(value); }
};

struct Float16 {
  using Element = uint16_t;
  static constexpr int kBits = 16;
  __device__ static float widen(uint32_t bits) { return from_float16(bits); }
  __device__ static uint32_t narrow(float value) { return to_float16(value); }
};

struct BFloat16 {
  using Element = uint16_t;
  static constexpr int kBits = 16;
  __device__ static float widen(uint32_t bits) { return __uint_as_float(bits << 16); }
  __device__ static uint32_t narrow(float value) {
    const uint32_t bits = __float_as_uint(value);
    return value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0;  // Ties go to even.
  }
};

__device__ inline float weight_of(const moeferry_combine_args& args, int64_t token, uint32_t k) {
  if (!args.weights.data) return 1;
  const char* row = args.weights.data + token * args.weights.stride;
  if (args.weight_type == MOEFERRY_FLOAT32) return reinterpret_cast<const float*>(row)[k];
  const uint16_t bits = reinterpret_cast<const uint16_t*>(row)[k];
  return args.weight_type == MOEFERRY_FLOAT16 ? Float16::widen(bits) : BFloat16::widen(bits);
}

// kBatch rows are requested before the first is used, which hides the latency of memory.
template <class Format, class Word, int kWords, int kBatch>
__global__ void __launch_bounds__(kRowThreads) combine_kernel(moeferry_combine_args args) {
  using Tile = Columns<Vector<Word, kWords>>;
  constexpr int kPerWord = 8 * sizeof(Word) / Format::kBits, kPerVector = kWords * kPerWord;
  constexpr int kElements = kVectorsPerThread * kPerVector;
  const auto word = [](typename Tile::Values& values, int element) -> Word& {
    return values.vectors[element / kPerVector].words[element % kPerVector / kPerWord];
  };
  const auto shift = [](int element) { return element % kPerWord * Format::kBits; };
  const moeferry_routing& r = args.routing;
  const Tile columns(args.row_bytes);
  const uint32_t topk = r.topk;

  for (int64_t token = first_row(); token < r.tokens; token += row_step()) {
    float sums[kElements] = {};
#pragma unroll 1
    for (uint32_t k = 0; k < topk; k += kBatch) {
      int32_t slots[kBatch];
      typename Tile::Values values[kBatch] = {};
      float weights[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) slots[i] = k + i < topk ? r.slots[token * topk + k + i] : -1;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (is_row(slots[i], r)) values[i] = columns.load(args.rows, slots[i]);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (is_row(slots[i], r)) weights[i] = weight_of(args, token, k + i);
      }
      // A dropped choice adds 0 * 0, whatever its weight.
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
#pragma unroll
        for (int e = 0; e < kElements; ++e) {
          sums[e] = add_product(sums[e], weights[i], Format::widen(word(values[i], e) >> shift(e)));
        }
      }
    }
    typename Tile::Values result{};
#pragma unroll
    for (int e = 0; e < kElements; ++e) word(result, e) |= Format::narrow(sums[e]) << shift(e);
    columns.store(args.out, token, result);
  }
}

template <class Format>
Error combine_as(const moeferry_combine_args& args, Stream stream) {
  using Element = typename Format::Element;
  const int tokens = args.routing.tokens;
  if (common_alignment(args.rows, args.out, args.row_bytes) < 16) {
    return launch_over_rows(combine_kernel<Format, Element, 1, 4>, args, tokens, sizeof(Element), stream);
  }
  // Registers for rows that do not exist would only keep other threads off the multiprocessor.
  const auto kernel = args.routing.topk <= 2 ? combine_kernel<Format, uint32_t, 4, 2>
                                             : combine_kernel<Format, uint32_t, 4, 4>;
  return launch_over_rows(kernel, args, tokens, 16, stream);
}

inline Error combine(const moeferry_combine_args& args, Stream stream) {
  if (args.row_type == MOEFERRY_FLOAT32) return combine_as<Float32>(args, stream);
  if (args.row_type == MOEFERRY_FLOAT16) return combine_as<Float16>(args, stream);
  return combine_as<BFloat16>(args, stream);
}

}  // namespace moeferry::gpu
