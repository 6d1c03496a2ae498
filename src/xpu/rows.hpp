// The kernels that move and sum rows. A work-item has one element or word of one token.
#pragma once

#include <moeferry/plugin.h>

#include <algorithm>
#include <sycl/sycl.hpp>

namespace moeferry::xpu {

template <class T>
T& at(moeferry_matrix matrix, int64_t row, int64_t column) {
  return reinterpret_cast<T*>(matrix.data + row * matrix.stride)[column];
}

inline float read(moeferry_matrix matrix, moeferry_float type, int64_t row, int64_t column) {
  if (type == MOEFERRY_FLOAT32) return at<float>(matrix, row, column);
  if (type == MOEFERRY_FLOAT16) return at<sycl::half>(matrix, row, column);
  return sycl::bit_cast<float>(uint32_t{at<uint16_t>(matrix, row, column)} << 16);
}

// Rounds to nearest, with ties to even.
inline void write(moeferry_matrix matrix, moeferry_float type, int64_t row, int64_t column, float value) {
  if (type == MOEFERRY_FLOAT32) {
    at<float>(matrix, row, column) = value;
  } else if (type == MOEFERRY_FLOAT16) {
    at<sycl::half>(matrix, row, column) = value;
  } else {
    const uint32_t bits = sycl::bit_cast<uint32_t>(value);
    at<uint16_t>(matrix, row, column) = value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0;
  }
}

inline int64_t width_of(const moeferry_weighted_args& args) {
  return args.row_bytes / (args.row_type == MOEFERRY_FLOAT32 ? 4 : 2);
}

// The row of a choice, or -1.
inline int32_t row_of(const moeferry_routing& r, int64_t token, int k) {
  const int32_t slot = r.slots[token * r.topk + k];
  return slot >= 0 && slot < r.num_rows ? slot : -1;
}

// Calls work(row, column) for each place. By default, a launch may have no more work-items than an int holds.
template <class Work>
void over_grid(sycl::queue& queue, int64_t rows, int64_t columns, Work work) {
  constexpr int64_t kMostItems = 1 << 30;
  if (!rows || !columns) return;
  const int64_t width = std::min(columns, kMostItems), height = std::min(rows, kMostItems / width);
  queue.parallel_for(sycl::range<2>(height, width), [=](sycl::id<2> first) {
    for (int64_t row = first[0]; row < rows; row += height) {
      for (int64_t column = first[1]; column < columns; column += width) work(row, column);
    }
  });
}

// Zeroes each expert's padding, and the rows after the last one's.
template <class Word>
void zero_unused(sycl::queue& queue, moeferry_routing r, moeferry_matrix rows, int64_t words) {
  over_grid(queue, r.experts + 1, words, [=](int64_t e, int64_t column) {
    const bool is_end = e == r.experts;
    const int64_t begin = int64_t{r.offsets[e]} + (is_end ? 0 : r.counts[e]),
                  end = is_end ? r.num_rows : r.offsets[e + 1];
    for (int64_t row = std::max<int64_t>(begin, 0); row < end && row < r.num_rows; ++row)
      at<Word>(rows, row, column) = Word{};
  });
}

template <class Word>
void dispatch_as(const moeferry_dispatch_args& args, sycl::queue& queue) {
  const int64_t words = args.row_bytes / sizeof(Word);
  zero_unused<Word>(queue, args.routing, args.out, words);
  over_grid(queue, args.routing.tokens, words, [=](int64_t token, int64_t column) {
    const Word word = at<Word>(args.x, token, column);
    for (int k = 0; k < args.routing.topk; ++k) {
      if (const int32_t row = row_of(args.routing, token, k); row >= 0)
        at<Word>(args.out, row, column) = word;
    }
  });
}

inline void dispatch(const moeferry_dispatch_args& args, sycl::queue& queue) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(args.x.data) |
                        reinterpret_cast<uintptr_t>(args.out.data) | args.x.stride | args.out.stride |
                        args.row_bytes;
  bits % sizeof(uint64_t) ? dispatch_as<uint8_t>(args, queue) : dispatch_as<uint64_t>(args, queue);
}

inline void combine(const moeferry_weighted_args& args, sycl::queue& queue) {
  over_grid(queue, args.routing.tokens, width_of(args), [=](int64_t token, int64_t column) {
    float sum = 0;
    for (int k = 0; k < args.routing.topk; ++k) {
      const int32_t row = row_of(args.routing, token, k);
      if (row < 0) continue;
      const float weight = args.weights.data ? read(args.weights, args.weight_type, token, k) : 1;
      sum += weight * read(args.rows, args.row_type, row, column);
    }
    write(args.tokens, args.row_type, token, column, sum);
  });
}

inline void dispatch_weighted(const moeferry_weighted_args& args, sycl::queue& queue) {
  zero_unused<uint16_t>(queue, args.routing, args.rows, args.row_bytes / sizeof(uint16_t));
  over_grid(queue, args.routing.tokens, width_of(args), [=](int64_t token, int64_t column) {
    const float value = read(args.tokens, args.row_type, token, column);
    for (int k = 0; k < args.routing.topk; ++k) {
      const int32_t row = row_of(args.routing, token, k);
      if (row >= 0)
        write(args.rows, args.row_type, row, column,
              0.0f + read(args.weights, args.weight_type, token, k) * value);
    }
  });
}

inline void dot_rows(const moeferry_weighted_args& args, sycl::queue& queue) {
  const int64_t width = width_of(args);
  over_grid(queue, args.routing.tokens, args.routing.topk, [=](int64_t token, int64_t k) {
    const int32_t row = row_of(args.routing, token, k);
    float sum = 0;
    for (int64_t column = 0; row >= 0 && column < width; ++column) {
      sum += read(args.tokens, args.row_type, token, column) * read(args.rows, args.row_type, row, column);
    }
    write(args.weights, args.weight_type, token, k, sum);
  });
}

}  // namespace moeferry::xpu
