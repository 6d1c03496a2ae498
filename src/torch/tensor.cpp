#include "tensor.hpp"

#include <dlfcn.h>
#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <stdexcept>

namespace moeferry::aten {
namespace {

// Looked up in whichever GPU library torch has loaded, so that this one links neither. A ROCm torch calls its
// GPUs "cuda" too.
struct Gpu {
  int32_t device_type;
  AOTITorchError (*current_stream)(int32_t, void**);
};

const Gpu& gpu() {
  static const Gpu found = [] {
    for (const auto& [file, type] :
         {std::pair{"libtorch_cuda.so", MOEFERRY_CUDA}, {"libtorch_hip.so", MOEFERRY_ROCM}}) {
      void* library = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
      if (void* function = library ? dlsym(library, "aoti_torch_get_current_cuda_stream") : nullptr) {
        return Gpu{type, reinterpret_cast<decltype(Gpu::current_stream)>(function)};
      }
    }
    throw std::runtime_error(
        "this torch has neither libtorch_cuda.so nor libtorch_hip.so; use a regular build");
  }();
  return found;
}

// Other types can only be moved, for which their size is enough.
int32_t type_code(int32_t dtype) {
  if (dtype == aoti_torch_dtype_bfloat16()) return MOEFERRY_BFLOAT;
  if (dtype == aoti_torch_dtype_int32() || dtype == aoti_torch_dtype_int64()) return MOEFERRY_INT;
  if (dtype == aoti_torch_dtype_float32() || dtype == aoti_torch_dtype_float16()) return MOEFERRY_FLOAT;
  if (dtype == aoti_torch_dtype_float64()) return MOEFERRY_FLOAT;
  if (dtype == aoti_torch_dtype_int8() || dtype == aoti_torch_dtype_int16()) return MOEFERRY_INT;
  return dtype == aoti_torch_dtype_uint8() ? MOEFERRY_UINT : MOEFERRY_OPAQUE;
}

}  // namespace

View::View(Tensor given) : tensor(std::move(given)) {
  const auto sizes = tensor.sizes();
  array.ndim = sizes.size();
  std::copy_n(sizes.begin(), std::min(array.ndim, 2), array.shape);
  if (array.ndim == 2 && sizes[1] > 1 && tensor.stride(1) != 1) tensor = torch::stable::contiguous(tensor);

  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &dtype));
  const int32_t bytes = aoti_torch_dtype_element_size(dtype);
  array.dtype = {type_code(dtype), 8 * bytes};
  array.data = tensor.data_ptr();
  const auto strides = tensor.strides();
  for (int axis = 0; axis < std::min(array.ndim, 2); ++axis) array.strides[axis] = strides[axis] * bytes;

  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(tensor.get(), &device_type_));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_index(tensor.get(), &device_index_));
  if (device_type_ == aoti_torch_device_type_cpu()) array.device = {MOEFERRY_CPU, 0};
  if (device_type_ == aoti_torch_device_type_cuda()) array.device = {gpu().device_type, device_index_};
}

View View::empty(std::initializer_list<int64_t> shape, int32_t type) const {
  const int64_t strides[] = {shape.size() == 2 ? std::max<int64_t>(shape.begin()[1], 1) : 1, 1};
  AtenTensorHandle handle;
  if (aoti_torch_empty_strided(shape.size(), shape.begin(), strides, type, device_type_, device_index_,
                               &handle)) {
    throw std::runtime_error(
        "moeferry could not allocate a result: out of memory; use fewer tokens at a time");
  }
  return View(Tensor(handle));
}

void* View::stream() const {
  void* stream = nullptr;
  if (array.device.type != MOEFERRY_CPU) TORCH_ERROR_CODE_CHECK(gpu().current_stream(device_index_, &stream));
  return stream;
}

}  // namespace moeferry::aten
