// The float types of rows and weights, and their way in and out of float32.
#pragma once

#include "tiling.cuh"

namespace moeferry::gpu {

// A format reads the float at an index within a word, and rounds floats into one word.
struct Float32 {
  using Element = uint32_t;
  __device__ static float widen(uint32_t word, int) { return __uint_as_float(word); }
  __device__ static uint32_t narrow(float value, float) { return __float_as_uint(value); }
};

struct Float16 {
  using Element = uint16_t;
  __device__ static float widen(uint32_t word, int index) { return from_float16(word >> 16 * index); }
  __device__ static uint32_t narrow(float low, float high) {
    return to_float16(low) | uint32_t{to_float16(high)} << 16;
  }
};

struct BFloat16 {
  using Element = uint16_t;
  __device__ static float widen(uint32_t word, int index) {
    return __uint_as_float(index ? word & 0xffff0000 : word << 16);
  }
  __device__ static uint32_t narrow(float low, float high) { return to_bfloat16_pair(low, high); }
};

// Calls `work` with the rows' format and the widest vector that their alignment allows.
template <class Work>
Error with_types(moeferry_float type, int alignment, Work work) {
  const auto with_vector = [&](auto format) {
    if (alignment == 16) return work(format, Vector<uint32_t, 4>{});
    return work(format, Vector<typename decltype(format)::Element, 1>{});
  };
  if (type == MOEFERRY_FLOAT32) return with_vector(Float32{});
  if (type == MOEFERRY_FLOAT16) return with_vector(Float16{});
  return with_vector(BFloat16{});
}

template <class Work>
Error with_types(const moeferry_weighted_args& args, Work work) {
  return with_types(args.row_type, common_alignment(args.tokens, args.rows, args.row_bytes), work);
}

// One float32 for each element of a thread's vectors.
template <class Format, class Values>
class Sums;

template <class Format, class Word, int kWords, int kCount>
class Sums<Format, Vectors<Vector<Word, kWords>, kCount>> {
  using Values = Vectors<Vector<Word, kWords>, kCount>;
  static constexpr int kPerWord = sizeof(Word) / sizeof(typename Format::Element);

 public:
  static constexpr int kElements = kCount * kWords * kPerWord;

  __device__ static float element(const Values& values, int e) {
    return Format::widen(values.vectors[e / kPerWord / kWords].words[e / kPerWord % kWords], e % kPerWord);
  }

  __device__ void add(float weight, const Values& values) {
#pragma unroll
    for (int e = 0; e < kElements; ++e) sums_[e] = add_product(sums_[e], weight, element(values, e));
  }

  __device__ Values rounded() const {
    Values values;
#pragma unroll
    for (int w = 0; w < kCount * kWords; ++w) {
      values.vectors[w / kWords].words[w % kWords] =
          Format::narrow(sums_[w * kPerWord], sums_[(w + 1) * kPerWord - 1]);
    }
    return values;
  }

 private:
  float sums_[kElements] = {};
};

// One choice, which is a dropped one if there is no such token or k.
struct Choice {
  Choice() = default;
  __device__ Choice(const moeferry_weighted_args& args, uint32_t token, uint32_t k) {
    const uint32_t tokens = args.routing.tokens, topk = args.routing.topk;
    const bool exists = token < tokens && k < topk, is_wide = args.weight_type == MOEFERRY_FLOAT32;
    const char* row = args.weights.data + token * static_cast<uint64_t>(args.weights.stride);
    if (exists) slot = args.routing.slots[token * topk + k];
    if (exists && args.weights.data && is_wide) wide_ = reinterpret_cast<const uint32_t*>(row)[k];
    if (exists && args.weights.data && !is_wide) narrow_ = reinterpret_cast<const uint16_t*>(row)[k];
  }

  // Zero for a dropped choice. It is converted only now, so that the thread waits for memory once.
  __device__ float weight(const moeferry_weighted_args& args) const {
    const float given =
        args.weight_type == MOEFERRY_FLOAT16 ? from_float16(narrow_) : __uint_as_float(wide_ | narrow_ << 16);
    return !is_row(slot, args.routing) ? 0 : args.weights.data ? given : 1;
  }

  int32_t slot = -1;

 private:
  uint32_t wide_ = 0, narrow_ = 0;
};

__device__ inline void store_weight(moeferry_matrix to, moeferry_float type, int64_t token, uint32_t k,
                                    float value) {
  char* row = to.data + token * to.stride;
  if (type == MOEFERRY_FLOAT32) {
    reinterpret_cast<float*>(row)[k] = value;
  } else {
    reinterpret_cast<uint16_t*>(row)[k] =
        type == MOEFERRY_FLOAT16 ? Float16::narrow(value, 0) : BFloat16::narrow(value, 0);
  }
}

}  // namespace moeferry::gpu
