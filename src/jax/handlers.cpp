// The operations as handlers for XLA's FFI. Shapes and gradients are added in Python.
#include <dlfcn.h>
#include <moeferry/moeferry.h>
#include <xla/ffi/api/ffi.h>

#include <algorithm>
#include <string_view>
#include <vector>

namespace moeferry::jax {
namespace {

namespace ffi = xla::ffi;

// Other types can only be moved, for which their size is enough.
int32_t type_code(ffi::DataType type) {
  if (type == ffi::S32 || type == ffi::S64) return MOEFERRY_INT;
  if (type == ffi::F16 || type == ffi::F32 || type == ffi::F64) return MOEFERRY_FLOAT;
  return type == ffi::BF16 ? MOEFERRY_BFLOAT : MOEFERRY_OPAQUE;
}

// XLA's buffers are packed, with the last dimension innermost.
moeferry_array view(const ffi::AnyBuffer& buffer, moeferry_device device) {
  const auto shape = buffer.dimensions();
  const int32_t bytes = ffi::ByteWidth(buffer.element_type()), ndim = shape.size();
  moeferry_array array{buffer.untyped_data(), device, {type_code(buffer.element_type()), 8 * bytes}, ndim, {},
                       {bytes, bytes},        0};
  std::copy_n(shape.begin(), std::min(ndim, 2), array.shape);
  if (ndim == 2) array.strides[0] *= shape[1];
  return array;
}

struct Call {
  moeferry_device device;
  void* stream;
  ffi::ScratchAllocator* scratch;  // Null on the CPU.
  int64_t align;
  std::vector<moeferry_array> arrays;  // The arguments, and then the results.

  moeferry_layout layout_at(size_t at) const {
    return {arrays[at], arrays[at + 1], arrays[at + 2], arrays[at + 3], align};
  }
};

ffi::Error explain(moeferry_status status) {
  if (status == MOEFERRY_OK) return ffi::Error::Success();
  const bool is_callers = status == MOEFERRY_ERROR_TYPE || status == MOEFERRY_ERROR_VALUE;
  return {is_callers ? ffi::ErrorCode::kInvalidArgument : ffi::ErrorCode::kInternal, moeferry_last_error()};
}

ffi::Error route(const Call& call) {
  const moeferry_layout layout = call.layout_at(1);
  const int64_t experts = layout.counts.shape[0];
  moeferry_plan plan;
  if (const auto status = moeferry_route_plan(&call.arrays[0], experts, call.align, &plan))
    return explain(status);
  std::vector<int32_t> own(call.scratch ? 0 : plan.scratch_size);
  moeferry_array scratch{own.data(), call.device, {MOEFERRY_INT, 32}, 1, {plan.scratch_size}, {4}, 0};
  if (call.scratch && plan.scratch_size) {
    scratch.data = call.scratch->Allocate(4 * plan.scratch_size, 4).value_or(nullptr);
    if (!scratch.data) return {ffi::ErrorCode::kResourceExhausted, "moeferry's route is out of memory"};
  }
  return explain(moeferry_route(&call.arrays[0], experts, &layout, &scratch, call.stream));
}

// The others take a layout and one or two arrays, and give one.
ffi::Error run(std::string_view name, Call call, const ffi::RemainingArgs& arguments,
               const ffi::RemainingRets& results) {
  for (size_t i = 0; i < arguments.size(); ++i)
    call.arrays.push_back(view(*arguments.get<ffi::AnyBuffer>(i), call.device));
  for (size_t i = 0; i < results.size(); ++i)
    call.arrays.push_back(view(**results.get<ffi::AnyBuffer>(i), call.device));
  if (name == "route" && call.arrays.size() == 5) return route(call);
  if (call.arrays.size() >= 6) {
    const moeferry_layout layout = call.layout_at(0);
    const moeferry_array *first = &call.arrays[4], *out = &call.arrays.back();
    const moeferry_array* second = call.arrays.size() > 6 ? &call.arrays[5] : nullptr;
    if (name == "combine") return explain(moeferry_combine(first, &layout, second, out, call.stream));
    if (name == "dot_rows") return explain(moeferry_dot_rows(first, second, &layout, out, call.stream));
    if (name == "dispatch") {
      return explain(second ? moeferry_dispatch_weighted(first, &layout, second, out, call.stream)
                            : moeferry_dispatch(first, &layout, out, call.stream));
    }
  }
  return {ffi::ErrorCode::kInvalidArgument,
          "moeferry-jax does not know this call; install the version of moeferry-core"};
}

ffi::Error on_cpu(std::string_view name, int64_t align, ffi::RemainingArgs arguments,
                  ffi::RemainingRets results) {
  return run(name, {{MOEFERRY_CPU, 0}, nullptr, nullptr, align, {}}, arguments, results);
}

// The FFI of the oldest JAX does not name the device, so the driver that XLA has loaded is asked where an
// array lies. Gives -1, which the library refuses, if it cannot say.
template <int32_t kType>
int32_t device_of(const ffi::RemainingArgs& arguments, const ffi::RemainingRets& results) {
  constexpr int kDeviceOrdinal = 9;  // In CUDA and in HIP.
  using Ask = int (*)(void* answer, int attribute, void* pointer);
  static const Ask ask = []() -> Ask {
    for (const char* file : {"libcuda.so.1", "libamdhip64.so.7", "libamdhip64.so.6"}) {
      void* library = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
      const char* name = kType == MOEFERRY_CUDA ? "cuPointerGetAttribute" : "hipPointerGetAttribute";
      if (void* function = library ? dlsym(library, name) : nullptr) return reinterpret_cast<Ask>(function);
    }
    return nullptr;
  }();
  // The layout's counts, which are never empty: route gives them first, and the others take them first.
  const auto counts =
      results.size() > 1 ? **results.get<ffi::AnyBuffer>(0) : *arguments.get<ffi::AnyBuffer>(0);
  int device = -1;
  return ask && ask(&device, kDeviceOrdinal, counts.untyped_data()) == 0 ? device : -1;
}

template <int32_t kDeviceType>
ffi::Error on_gpu(void* stream, ffi::ScratchAllocator scratch, std::string_view name, int64_t align,
                  ffi::RemainingArgs arguments, ffi::RemainingRets results) {
  return run(name, {{kDeviceType, device_of<kDeviceType>(arguments, results)}, stream, &scratch, align, {}},
             arguments, results);
}

template <class Binding>
auto with_operands(Binding binding) {
  return std::move(binding)
      .template Attr<std::string_view>("name")
      .template Attr<int64_t>("align")
      .RemainingArgs()
      .RemainingRets();
}

auto gpu_binding() {
  return with_operands(ffi::Ffi::Bind().Ctx<ffi::PlatformStream<void*>>().Ctx<ffi::ScratchAllocator>());
}

}  // namespace

#pragma GCC visibility push(default)
XLA_FFI_DEFINE_HANDLER_SYMBOL(moeferry_xla_cpu, on_cpu, with_operands(ffi::Ffi::Bind()));
XLA_FFI_DEFINE_HANDLER_SYMBOL(moeferry_xla_cuda, on_gpu<MOEFERRY_CUDA>, gpu_binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(moeferry_xla_rocm, on_gpu<MOEFERRY_ROCM>, gpu_binding());
#pragma GCC visibility pop

}  // namespace moeferry::jax
