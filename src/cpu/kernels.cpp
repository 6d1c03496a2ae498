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

template <class Format>
void write_first(char* to, int bytes, float value) {
  Pair pair{};
  pair.a[0] = value;
  char padded[Format::kBytes];
  Format::write(padded, {with_one_nan(pair.a), pair.b});
  std::memcpy(to, padded, bytes);
}

void write_float(moeferry_float type, char* row, int64_t index, double value) {
  if (type == MOEFERRY_FLOAT64) return store(row + 8 * index, value);
  if (type == MOEFERRY_FLOAT32) return write_first<Float32>(row + 4 * index, 4, value);
  if (type == MOEFERRY_FLOAT16) return write_first<Float16>(row + 2 * index, 2, value);
  write_first<BFloat16>(row + 2 * index, 2, value);
}

double read_float(moeferry_float type, const char* row, int64_t index) {
  if (type == MOEFERRY_FLOAT64) return load<double>(row + 8 * index);
  if (type == MOEFERRY_FLOAT32) return load<float>(row + 4 * index);
  if (type == MOEFERRY_FLOAT16) return read_part<Float16>(row + 2 * index, 2).a[0];
  return read_part<BFloat16>(row + 2 * index, 2).a[0];
}

// Sums kPairs pairs across all the rows in registers, so that `out` is written once and never read.
template <class Format, class Out, int kPairs, class Read>
void sum_columns(char* out, const Term* terms, int count, int64_t at, Read read) {
  Pair sums[kPairs] = {};
  for (int k = 0; k < count; ++k) {
    // The hardware's prefetcher loses track of many rows read in turn.
    for (int i = 0; i < kPairs * Format::kBytes; i += kCacheLine) {
      __builtin_prefetch(terms[k].row + at + i + kPrefetchBytes);
    }
    const float weight = terms[k].weight;
    for (int i = 0; i < kPairs; ++i) {
      const Pair value = read(terms[k].row + at + i * Format::kBytes);
      sums[i].a += value.a * weight;
      sums[i].b += value.b * weight;
    }
  }
  for (int i = 0; i < kPairs; ++i) {
    Out::write(out + i * Out::kBytes, {with_one_nan(sums[i].a), with_one_nan(sums[i].b)});
  }
}

template <class Format, class Out>
void sum_rows_as(char* out, const Term* terms, int count, int64_t bytes, bool streaming) {
  constexpr int kStep = Format::kBytes, kOut = Out::kBytes;
  const auto read = [](const char* from) { return Format::read(from); };
  int64_t at = 0;
  if (streaming && reinterpret_cast<uintptr_t>(out) % kCacheLine == 0) {
    for (; at + 4 * kStep <= bytes; at += 4 * kStep, out += 4 * kOut) {
      char lines[4 * kOut];
      sum_columns<Format, Out, 4>(lines, terms, count, at, read);
      for (int i = 0; i < 4 * kOut; i += kVectorBytes) stream(out + i, load<Floats>(lines + i));
    }
  }
  for (; at + 4 * kStep <= bytes; at += 4 * kStep, out += 4 * kOut)
    sum_columns<Format, Out, 4>(out, terms, count, at, read);
  for (; at + kStep <= bytes; at += kStep, out += kOut)
    sum_columns<Format, Out, 1>(out, terms, count, at, read);
  if (const int64_t rest = bytes - at) {
    char last[kOut];
    sum_columns<Format, Out, 1>(last, terms, count, at,
                                [=](const char* from) { return read_part<Format>(from, rest); });
    std::memcpy(out, last, rest * kOut / kStep);
  }
}

template <class Format>
auto sum_for(moeferry_float type, moeferry_float out_type) {
  if (type == out_type) return sum_rows_as<Format, Format>;
  return out_type == MOEFERRY_FLOAT32 ? sum_rows_as<Format, Wide<Format>> : sum_rows_as<Wide<Format>, Format>;
}

// float64 is there to check gradients, so its loops are plain.
void sum_doubles(char* out, const Term* terms, int count, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += sizeof(double)) {
    double sum = 0;
    for (int k = 0; k < count; ++k) sum += load<double>(terms[k].row + at) * terms[k].weight;
    store(out + at, sum == sum ? sum : __builtin_nan(""));
  }
}

void sum_rows(moeferry_float type, moeferry_float out_type, char* out, const Term* terms, int count,
              int64_t bytes, bool streaming) {
  if (type == MOEFERRY_FLOAT64) return sum_doubles(out, terms, count, bytes);
  const moeferry_float narrow = type == MOEFERRY_FLOAT32 ? out_type : type;
  const auto sum = narrow == MOEFERRY_FLOAT32   ? sum_rows_as<Float32, Float32>
                   : narrow == MOEFERRY_FLOAT16 ? sum_for<Float16>(type, out_type)
                                                : sum_for<BFloat16>(type, out_type);
  sum(out, terms, count, bytes, streaming);
}

// Keeps one sum for each element of a fixed block, so that the width of a vector cannot change the result.
template <class Format>
float dot_as(const char* a, const char* b, int64_t bytes) {
  constexpr int kBlock = 128, kPairs = kBlock / Format::kBytes, kLanes = kVectorBytes / sizeof(float);
  Pair sums[kPairs] = {};
  const auto add_block = [&](const char* left, const char* right) {
    for (int i = 0; i < kPairs; ++i) {
      const Pair x = Format::read(left + i * Format::kBytes), y = Format::read(right + i * Format::kBytes);
      sums[i].a += x.a * y.a;
      sums[i].b += x.b * y.b;
    }
  };
  int64_t at = 0;
  for (; at + kBlock <= bytes; at += kBlock) add_block(a + at, b + at);
  if (at < bytes) {
    char left[kBlock] = {}, right[kBlock] = {};
    std::memcpy(left, a + at, bytes - at);
    std::memcpy(right, b + at, bytes - at);
    add_block(left, right);
  }

  float ordered[kPairs * 2 * kLanes];
  for (int i = 0; i < kPairs; ++i) {
    for (int lane = 0; lane < kLanes; ++lane) {
      float* to = ordered + i * 2 * kLanes + (Format::kInterleaved ? 2 * lane : lane);
      to[0] = sums[i].a[lane];
      to[Format::kInterleaved ? 1 : kLanes] = sums[i].b[lane];
    }
  }
  for (int half = kPairs * kLanes; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) ordered[i] += ordered[i + half];
  }
  return ordered[0];
}

double dot(moeferry_float type, const char* a, const char* b, int64_t bytes) {
  if (type == MOEFERRY_FLOAT32) return dot_as<Float32>(a, b, bytes);
  if (type == MOEFERRY_FLOAT16) return dot_as<Float16>(a, b, bytes);
  if (type == MOEFERRY_BFLOAT16) return dot_as<BFloat16>(a, b, bytes);
  double sum = 0;
  for (int64_t at = 0; at < bytes; at += sizeof sum) sum += load<double>(a + at) * load<double>(b + at);
  return sum;
}

}  // namespace

const Kernels MOEFERRY_ISA = {stream_row, fence, read_float, write_float, sum_rows, dot};

}  // namespace moeferry::cpu
