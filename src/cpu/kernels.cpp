#include "kernels.hpp"

#include "simd.hpp"

namespace moeferry::cpu {
namespace {

constexpr int kCacheLine = 64;
constexpr int kPrefetchBytes = 512;

void stream_row(char* to, const char* from, int64_t bytes) {
  // Only whole cache lines are streamed: a partly written one would be read back from memory.
  const int64_t head = -reinterpret_cast<uintptr_t>(to) % kCacheLine;
  int64_t at = head < bytes ? head : bytes;
  std::memcpy(to, from, at);
  for (; at + kCacheLine <= bytes; at += kCacheLine) {
    for (int i = 0; i < kCacheLine; i += kVectorBytes) stream(to + at + i, load<Floats>(from + at + i));
  }
  std::memcpy(to + at, from + at, bytes - at);
}

template <class Format>
Pair read_part(const char* from, int64_t bytes) {
  char padded[Format::kBytes] = {};
  std::memcpy(padded, from, bytes);
  return Format::read(padded);
}

float read_float(moeferry_float type, const char* row, int64_t index) {
  if (type == MOEFERRY_FLOAT32) return load<float>(row + 4 * index);
  if (type == MOEFERRY_FLOAT16) return read_part<Float16>(row + 2 * index, 2).a[0];
  return read_part<BFloat16>(row + 2 * index, 2).a[0];
}

// Sums kPairs pairs across all the rows in registers, so that `out` is written once and never read.
template <class Format, int kPairs, class Read>
void sum_columns(char* out, const Term* terms, int count, int64_t at, Read read) {
  Pair sums[kPairs] = {};
  for (int k = 0; k < count; ++k) {
    // The hardware's prefetcher loses track of many rows read in turn.
    for (int i = 0; i < kPairs * Format::kBytes; i += kCacheLine) {
      __builtin_prefetch(terms[k].row + at + i + kPrefetchBytes);
    }
    for (int i = 0; i < kPairs; ++i) {
      const Pair value = read(terms[k].row + at + i * Format::kBytes);
      sums[i].a += value.a * terms[k].weight;
      sums[i].b += value.b * terms[k].weight;
    }
  }
  for (int i = 0; i < kPairs; ++i) {
    Format::write(out + i * Format::kBytes, {with_one_nan(sums[i].a), with_one_nan(sums[i].b)});
  }
}

template <class Format>
void sum_rows_as(char* out, const Term* terms, int count, int64_t bytes) {
  constexpr int kStep = Format::kBytes;
  const auto read = [](const char* from) { return Format::read(from); };
  int64_t at = 0;
  for (; at + 4 * kStep <= bytes; at += 4 * kStep) sum_columns<Format, 4>(out + at, terms, count, at, read);
  for (; at + kStep <= bytes; at += kStep) sum_columns<Format, 1>(out + at, terms, count, at, read);
  if (const int64_t rest = bytes - at) {
    char last[kStep];
    sum_columns<Format, 1>(last, terms, count, at,
                           [=](const char* from) { return read_part<Format>(from, rest); });
    std::memcpy(out + at, last, rest);
  }
}

void sum_rows(moeferry_float type, char* out, const Term* terms, int count, int64_t bytes) {
  if (type == MOEFERRY_FLOAT32) return sum_rows_as<Float32>(out, terms, count, bytes);
  if (type == MOEFERRY_FLOAT16) return sum_rows_as<Float16>(out, terms, count, bytes);
  sum_rows_as<BFloat16>(out, terms, count, bytes);
}

}  // namespace

const Kernels MOEFERRY_ISA = {stream_row, fence, read_float, sum_rows};

}  // namespace moeferry::cpu
