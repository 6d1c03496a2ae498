#include "core/argument.hpp"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <string>

#include "core/error.hpp"

namespace moeferry {
namespace {

std::string text(moeferry_dtype dtype) {
  // Indexed by DLPack's type code. From bool on, the name implies the size.
  static constexpr const char* kNames[] = {"int",           "uint",
                                           "float",         "opaque",
                                           "bfloat",        "complex",
                                           "bool",          "float8_e3m4",
                                           "float8_e4m3",   "float8_e4m3b11fnuz",
                                           "float8_e4m3fn", "float8_e4m3fnuz",
                                           "float8_e5m2",   "float8_e5m2fnuz",
                                           "float8_e8m0fnu"};
  constexpr int kBool = 6;
  const bool known = dtype.code >= 0 && dtype.code < static_cast<int>(std::size(kNames));
  if (known && dtype.code >= kBool) return kNames[dtype.code];
  return kNames[known ? dtype.code : MOEFERRY_OPAQUE] + std::to_string(dtype.bits);
}

std::string text(moeferry_device device) {
  const std::string id = std::to_string(device.id);
  if (device.type == MOEFERRY_CPU) return "cpu";
  if (device.type == MOEFERRY_CUDA) return "cuda:" + id;
  if (device.type == MOEFERRY_ROCM) return "rocm:" + id;
  if (device.type == MOEFERRY_XPU) return "xpu:" + id;
  return "DLPack device type " + std::to_string(device.type);
}

std::string text(const int64_t* shape, size_t ndim) {
  return "[" + std::to_string(shape[0]) + (ndim == 2 ? ", " + std::to_string(shape[1]) : "") + "]";
}

}  // namespace

Argument::Argument(const char* name, const moeferry_array* array, int ndim)
    : name_(name), array_(required(name, array)) {
  const int type = device().type;
  if (type != MOEFERRY_CPU && type != MOEFERRY_CUDA && type != MOEFERRY_ROCM && type != MOEFERRY_XPU) {
    fail(MOEFERRY_ERROR_VALUE, name, " is on ", text(device()), "; move it to the CPU, a CUDA or a ROCm GPU");
  }
  if (array_.ndim != ndim) {
    fail(MOEFERRY_ERROR_VALUE, name, " must be ", ndim, "-dimensional, but is ", array_.ndim, "-dimensional");
  }
  if (array_.dtype.bits <= 0 || array_.dtype.bits % 8 != 0) {
    fail(MOEFERRY_ERROR_TYPE, name, " has elements of ", array_.dtype.bits, " bits; view it as whole bytes");
  }
  const int64_t item = array_.dtype.bits / 8;
  if (rows() < 0 || columns() < 0 || __builtin_mul_overflow(columns(), item, &row_bytes_)) {
    fail(MOEFERRY_ERROR_VALUE, name, " has the impossible shape ", text(array_.shape, ndim));
  }
  if (empty()) return;

  if (!array_.data) fail(MOEFERRY_ERROR_VALUE, name, " has elements, but its data pointer is NULL");
  if (columns() > 1 && array_.strides[ndim - 1] != item) {
    fail(MOEFERRY_ERROR_VALUE, name, " must have stride 1 in its last dimension, but its ", item,
         "-byte elements are ", array_.strides[ndim - 1], " bytes apart; pass a contiguous copy");
  }
  const __int128 first = reinterpret_cast<uintptr_t>(array_.data);
  const __int128 last = first + static_cast<__int128>(rows() - 1) * stride();
  const __int128 begin = std::min(first, last), end = std::max(first, last) + row_bytes_;
  if (begin < 0 || end > UINTPTR_MAX || end - begin > INT64_MAX) {
    fail(MOEFERRY_ERROR_VALUE, name, " does not fit in the address space; check its shape and strides");
  }
  begin_ = begin;
  end_ = end;
}

std::string Argument::type_name() const { return text(array_.dtype); }

int32_t Argument::id_bits() const {
  if (!is(MOEFERRY_INT, 32) && !is(MOEFERRY_INT, 64)) {
    fail(MOEFERRY_ERROR_TYPE, name_, " must be int32 or int64, but is ", text(array_.dtype));
  }
  expect_aligned();
  return array_.dtype.bits;
}

moeferry_float Argument::float_type() const {
  const bool wide = is(MOEFERRY_FLOAT, 64);
  if (wide && device().type != MOEFERRY_CPU) {
    fail(MOEFERRY_ERROR_TYPE, name_, " is float64, which only the CPU takes, but is on ", text(device()),
         "; convert it to float32, float16 or bfloat16");
  }
  if (!wide && !is(MOEFERRY_FLOAT, 32) && !is(MOEFERRY_FLOAT, 16) && !is(MOEFERRY_BFLOAT, 16)) {
    fail(MOEFERRY_ERROR_TYPE, name_, " must be float32, float16 or bfloat16, but is ", text(array_.dtype));
  }
  expect_aligned();
  if (wide) return MOEFERRY_FLOAT64;
  if (array_.dtype.code == MOEFERRY_BFLOAT) return MOEFERRY_BFLOAT16;
  return array_.dtype.bits == 16 ? MOEFERRY_FLOAT16 : MOEFERRY_FLOAT32;
}

int32_t* Argument::contiguous_int32() const {
  if (!is(MOEFERRY_INT, 32)) fail(MOEFERRY_ERROR_TYPE, name_, " must be int32, but is ", text(array_.dtype));
  if (!empty() && rows() > 1 && stride() != row_bytes_) {
    fail(MOEFERRY_ERROR_VALUE, name_, " must be contiguous, but its rows of ", row_bytes_, " bytes are ",
         stride(), " bytes apart");
  }
  expect_aligned();
  return static_cast<int32_t*>(array_.data);
}

void Argument::expect_aligned() const {
  const int item = array_.dtype.bits / 8;
  if (!empty() && (begin_ % item != 0 || stride() % item != 0)) {
    fail(MOEFERRY_ERROR_VALUE, name_, " is not aligned to its ", item, "-byte elements; pass a copy");
  }
}

void Argument::expect_shape(std::initializer_list<int64_t> shape, const char* reason) const {
  if (!std::equal(shape.begin(), shape.end(), array_.shape)) {
    fail(MOEFERRY_ERROR_VALUE, name_, " must have shape ", text(shape.begin(), shape.size()), " (", reason,
         "), but has ", text(array_.shape, array_.ndim));
  }
}

void Argument::expect_type_of(const Argument& other) const {
  if (!is(other.array_.dtype.code, other.array_.dtype.bits)) {
    fail(MOEFERRY_ERROR_TYPE, name_, " must be ", text(other.array_.dtype), " like ", other.name_,
         ", but is ", text(array_.dtype));
  }
}

void Argument::expect_device_of(const Argument& other) const {
  const moeferry_device ours = device(), theirs = other.device();
  if (ours.type != theirs.type || (ours.type != MOEFERRY_CPU && ours.id != theirs.id)) {
    fail(MOEFERRY_ERROR_VALUE, name_, " is on ", text(ours), ", but ", other.name_, " is on ", text(theirs),
         "; move them to one device");
  }
}

void Argument::expect_writable() const {
  if (array_.read_only) fail(MOEFERRY_ERROR_VALUE, name_, " is read-only; pass a writable array");
  if (!empty() && rows() > 1 && std::abs(stride()) < row_bytes_) {
    fail(MOEFERRY_ERROR_VALUE, name_, " has rows that overlap each other; pass a contiguous array");
  }
}

void Argument::expect_apart_from(const Argument& other) const {
  if (begin_ < other.end_ && other.begin_ < end_) {
    fail(MOEFERRY_ERROR_VALUE, name_, " overlaps ", other.name_, "; give it memory of its own");
  }
}

}  // namespace moeferry
