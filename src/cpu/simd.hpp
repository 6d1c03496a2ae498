// Vectors as wide as the compiler's flags allow, and each float format's way in and out of them.
// Everything has internal linkage, so the linker cannot hand AVX-512 code to the baseline build.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace moeferry::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

using Floats = float __attribute__((vector_size(kVectorBytes)));
using Bits = uint32_t __attribute__((vector_size(kVectorBytes)));
using Ints = int32_t __attribute__((vector_size(kVectorBytes)));

template <class T>
T load(const char* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(char* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// `to` is aligned to the vector.
inline void stream(char* to, Floats value) {
#if defined(__AVX512F__)
  _mm512_stream_ps(reinterpret_cast<float*>(to), value);
#elif defined(__AVX2__)
  _mm256_stream_ps(reinterpret_cast<float*>(to), value);
#elif defined(__x86_64__)
  _mm_stream_ps(reinterpret_cast<float*>(to), value);
#else
  store(to, value);
#endif
}

inline void fence() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

// Which payload survives when two NaNs meet depends on operand order, which the compiler may choose.
inline Floats with_one_nan(Floats value) { return value == value ? value : Floats(Bits{} + 0x7fc00000); }

// A format reads kBytes into a Pair and writes them back. `a` and `b` hold the even and the odd elements if
// kInterleaved, and otherwise the two halves.
struct Pair {
  Floats a, b;
};

struct Float32 {
  static constexpr int kBytes = 2 * kVectorBytes;
  static constexpr bool kInterleaved = false;
  static Pair read(const char* from) { return {load<Floats>(from), load<Floats>(from + kVectorBytes)}; }
  static void write(char* to, Pair pair) {
    store(to, pair.a);
    store(to + kVectorBytes, pair.b);
  }
};

// Splitting 16-bit elements into even and odd ones needs no shuffle.
template <Floats (*widen)(Bits), Bits (*narrow)(Floats)>
struct Interleaved {
  static constexpr int kBytes = kVectorBytes;
  static constexpr bool kInterleaved = true;
  static Pair read(const char* from) {
    return {widen(load<Bits>(from) & 0xffff), widen(load<Bits>(from) >> 16)};
  }
  static void write(char* to, Pair pair) { store(to, narrow(pair.a) | narrow(pair.b) << 16); }
};

// float32, in the order of lanes that a 16-bit format has.
struct InterleavedFloat32 {
  static constexpr int kBytes = Float32::kBytes, kLanes = kVectorBytes / sizeof(float);
  template <int... i>
  static Pair unzip(Pair x, std::integer_sequence<int, i...>) {
    return {__builtin_shufflevector(x.a, x.b, 2 * i...), __builtin_shufflevector(x.a, x.b, (2 * i + 1)...)};
  }
  template <int... i>
  static Pair zip(Pair x, std::integer_sequence<int, i...>) {
    return {__builtin_shufflevector(x.a, x.b, (i / 2 + i % 2 * kLanes)...),
            __builtin_shufflevector(x.a, x.b, ((i + kLanes) / 2 + i % 2 * kLanes)...)};
  }
  static Pair read(const char* from) {
    return unzip(Float32::read(from), std::make_integer_sequence<int, kLanes>());
  }
  static void write(char* to, Pair pair) {
    Float32::write(to, zip(pair, std::make_integer_sequence<int, kLanes>()));
  }
};

template <class Format>
using Wide = std::conditional_t<Format::kInterleaved, InterleavedFloat32, Float32>;

// Drops the low bits, rounding to nearest with ties to even.
inline Bits round_off(Bits bits, int low) {
  return (bits + ((1u << (low - 1)) - 1) + (bits >> low & 1)) >> low;
}

inline Floats from_bfloat16(Bits bits) { return Floats(bits << 16); }
// with_one_nan's NaN survives this.
inline Bits to_bfloat16(Floats value) { return round_off(Bits(value), 16); }
using BFloat16 = Interleaved<from_bfloat16, to_bfloat16>;

#if defined(__AVX2__)
struct Float16 {
  static constexpr int kBytes = kVectorBytes;
  static constexpr bool kInterleaved = false;
#if defined(__AVX512F__)
  // The masked forms, because gcc warns of an undefined value inside the plain ones.
  static Floats widen(const char* from) { return _mm512_maskz_cvtph_ps(0xffff, load<__m256i>(from)); }
  static __m256i narrow(Floats value) {
    return _mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT);
  }
#else
  static Floats widen(const char* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
  static __m128i narrow(Floats value) { return _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT); }
#endif
  static Pair read(const char* from) { return {widen(from), widen(from + kBytes / 2)}; }
  static void write(char* to, Pair pair) {
    store(to, narrow(pair.a));
    store(to + kBytes / 2, narrow(pair.b));
  }
};
#elif defined(__aarch64__)
struct Float16 {
  static constexpr int kBytes = kVectorBytes;
  static constexpr bool kInterleaved = false;
  static Pair read(const char* from) {
    const auto halves = load<float16x8_t>(from);
    return {Floats(vcvt_f32_f16(vget_low_f16(halves))), Floats(vcvt_high_f32_f16(halves))};
  }
  static void write(char* to, Pair pair) {
    store(to, vcvt_high_f16_f32(vcvt_f16_f32(float32x4_t(pair.a)), float32x4_t(pair.b)));
  }
};
#else
constexpr uint32_t kRebias = (127 - 15) << 23;

inline Floats from_float16(Bits bits) {
  const Ints size = Ints(bits & 0x7fff);
  const Bits normal = Bits(size << 13) + kRebias;
  const Bits subnormal = Bits(__builtin_convertvector(size, Floats) * 0x1p-24f);
  const Bits magnitude = size < 0x0400 ? subnormal : size < 0x7c00 ? normal : normal + kRebias;
  return Floats(magnitude | (bits & 0x8000) << 16);
}

inline Bits to_float16(Floats value) {
  const Floats size = Floats(Bits(value) & 0x7fffffff);
  const Bits normal = round_off(Bits(size) - kRebias, 13);
  // The last place of 0.5f is worth float16's smallest step, so the addition does the rounding.
  const Bits subnormal = Bits(size + 0.5f) & 0xffff;
  const Bits infinite = size == size ? Bits{} + 0x7c00 : Bits{} + 0x7e00;
  const Bits magnitude = size < 0x1p-14f ? subnormal : size < 0x1p16f ? normal : infinite;
  return magnitude | (Bits(value) >> 16 & 0x8000);
}

using Float16 = Interleaved<from_float16, to_float16>;
#endif

}  // namespace
}  // namespace moeferry::cpu
