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

// kBatch of a token's choices, from `first` on. A weight is fetched with its slot and converted only when
// it is used, so that the thread waits for memory once.
template <int kBatch>
struct Choices {
  __device__ Choices(const moeferry_weighted_args& args, int64_t token, uint32_t first) {
    const uint32_t topk = args.routing.topk;
    const int32_t* own_slots = args.routing.slots + token * topk + first;
    const char* row = args.weights.data + token * args.weights.stride;
    const int left = topk - first;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) slots[i] = i < left ? own_slots[i] : -1;
    if (!args.weights.data) return;
    if (args.weight_type == MOEFERRY_FLOAT32) {
      fetch(reinterpret_cast<const uint32_t*>(row) + first, left);
    } else {
      fetch(reinterpret_cast<const uint16_t*>(row) + first, left);
    }
  }

  __device__ float weight(const moeferry_weighted_args& args, int i) const {
    if (!args.weights.data) return 1;
    if (args.weight_type == MOEFERRY_FLOAT16) return Float16::widen(bits_[i], 0);
    return __uint_as_float(args.weight_type == MOEFERRY_FLOAT32 ? bits_[i] : bits_[i] << 16);
  }

  int32_t slots[kBatch];

 private:
  template <class Element>
  __device__ void fetch(const Element* from, int left) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (i < left) bits_[i] = from[i];
    }
  }

  uint32_t bits_[kBatch] = {};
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
