// An array with the name that the caller knows it by. Each check throws an error that uses the name.
#pragma once

#include <moeferry/plugin.h>

#include <initializer_list>
#include <string>

namespace moeferry {

class Argument {
 public:
  // Checks what holds for every array: its rank, sizes that don't overflow, and adjacent elements in a row.
  Argument(const char* name, const moeferry_array* array, int ndim);

  // A vector counts as one row.
  int64_t rows() const { return array_.ndim == 2 ? array_.shape[0] : 1; }
  int64_t columns() const { return array_.shape[array_.ndim - 1]; }
  int64_t row_bytes() const { return row_bytes_; }
  bool empty() const { return rows() == 0 || columns() == 0; }
  moeferry_device device() const { return array_.device; }
  std::string type_name() const;
  moeferry_matrix matrix() const { return {static_cast<char*>(array_.data), stride()}; }

  // The contents as the kernels take them. Each checks the element type and its alignment.
  int32_t id_bits() const;
  moeferry_float float_type() const;
  int32_t* contiguous_int32() const;

  // `reason` says where the expected shape comes from.
  void expect_shape(std::initializer_list<int64_t> shape, const char* reason) const;
  void expect_type_of(const Argument& other) const;
  void expect_device_of(const Argument& other) const;
  void expect_writable() const;
  void expect_apart_from(const Argument& other) const;

 private:
  int64_t stride() const { return rows() > 1 ? array_.strides[0] : 0; }
  bool is(int code, int bits) const { return array_.dtype.code == code && array_.dtype.bits == bits; }
  void expect_aligned() const;

  const char* name_;
  const moeferry_array& array_;
  int64_t row_bytes_ = 0;
  uintptr_t begin_ = 0, end_ = 0;  // The span of addresses that its elements lie in.
};

}  // namespace moeferry
