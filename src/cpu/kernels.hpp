// Work on single rows, compiled once for each instruction set. All give the same bits.
#pragma once

#include <moeferry/plugin.h>

namespace moeferry::cpu {

struct Term {
  const char* row;
  double weight;  // Holds a float, unless the row is float64.
};

struct Kernels {
  // Like memcpy, but the destination bypasses the cache. Other threads see it only after `fence`.
  void (*stream_row)(char* to, const char* from, int64_t bytes);
  void (*fence)();
  double (*read_float)(moeferry_float type, const char* row, int64_t index);
  void (*write_float)(moeferry_float type, char* row, int64_t index, double value);
  // With `streaming`, it may write as stream_row does. Types that differ are float32 and a 16-bit one.
  void (*sum_rows)(moeferry_float type, moeferry_float out_type, char* out, const Term* terms, int count,
                   int64_t bytes, bool streaming);
  double (*dot)(moeferry_float type, const char* a, const char* b, int64_t bytes);
};

extern const Kernels baseline, avx2, avx512;

}  // namespace moeferry::cpu
