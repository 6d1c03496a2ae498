// Torch's tensors, allocator and streams, in the terms of the C library.
#pragma once

#include <moeferry/moeferry.h>
#include <torch/csrc/stable/tensor.h>

#include <initializer_list>

namespace moeferry::aten {

using torch::stable::Tensor;

// Describes a tensor, or a copy of it if the elements of its rows are not adjacent, as in many a gradient.
class View {
 public:
  explicit View(Tensor tensor);

  // Uninitialised, from torch's allocator, on this view's device. `dtype` is torch's number for the type.
  View empty(std::initializer_list<int64_t> shape, int32_t dtype) const;

  // Torch's current stream on this view's device.
  void* stream() const;

  // Both are 0 unless it is a matrix, so that the C library gets to say what is wrong with it.
  int64_t height() const { return array.ndim == 2 ? array.shape[0] : 0; }
  int64_t width() const { return array.ndim == 2 ? array.shape[1] : 0; }

  Tensor tensor;
  int32_t dtype;
  moeferry_array array{};

 private:
  int32_t device_type_, device_index_;
};

}  // namespace moeferry::aten
