// Registers torch.ops.moeferry.*. Shapes for tracing, and gradients, are added in Python.
#include <torch/csrc/stable/library.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>

#include "tensor.hpp"

namespace moeferry::aten {
namespace {

// Python sees std::invalid_argument as ValueError.
void check(moeferry_status status) {
  if (status == MOEFERRY_ERROR_TYPE || status == MOEFERRY_ERROR_VALUE) {
    throw std::invalid_argument(moeferry_last_error());
  }
  if (status != MOEFERRY_OK) throw std::runtime_error(moeferry_last_error());
}

struct Layout {
  View counts, offsets, slots, invalid;
  int64_t align;
  moeferry_layout raw{counts.array, offsets.array, slots.array, invalid.array, align};
};

std::tuple<Tensor, Tensor, Tensor, Tensor> route(Tensor topk_ids, int64_t experts, int64_t align) {
  const View ids(topk_ids);
  moeferry_plan plan;
  check(moeferry_route_plan(&ids.array, experts, align, &plan));
  const int32_t int32 = aoti_torch_dtype_int32();
  const Layout layout{ids.empty({experts}, int32), ids.empty({experts + 1}, int32),
                      ids.empty({ids.height(), ids.width()}, int32), ids.empty({2}, int32), align};
  // Freed on return, which is safe: torch reuses the memory only later in the same stream.
  std::optional<View> scratch;
  if (plan.scratch_size) scratch = ids.empty({plan.scratch_size}, int32);
  check(moeferry_route(&ids.array, experts, &layout.raw, scratch ? &scratch->array : nullptr, ids.stream()));
  return {layout.counts.tensor, layout.offsets.tensor, layout.slots.tensor, layout.invalid.tensor};
}

// Each takes the op's two leading arguments, and allocates its result.
View dispatch(const View& x, const View* weights, const Layout& layout) {
  moeferry_plan plan;
  check(moeferry_route_plan(&layout.slots.array, layout.counts.array.shape[0], layout.align, &plan));
  const View out = x.empty({plan.num_rows, x.width()}, x.dtype);
  check(weights ? moeferry_dispatch_weighted(&x.array, &layout.raw, &weights->array, &out.array, x.stream())
                : moeferry_dispatch(&x.array, &layout.raw, &out.array, x.stream()));
  return out;
}

View combine(const View& rows, const View* weights, const Layout& layout) {
  const View out = rows.empty({layout.slots.height(), rows.width()}, rows.dtype);
  check(moeferry_combine(&rows.array, &layout.raw, weights ? &weights->array : nullptr, &out.array,
                         rows.stream()));
  return out;
}

View dot_rows(const View& x, const View* rows, const Layout& layout) {
  const int32_t dtype = x.dtype == aoti_torch_dtype_float64() ? x.dtype : aoti_torch_dtype_float32();
  const View out = x.empty({layout.slots.height(), layout.slots.width()}, dtype);
  check(moeferry_dot_rows(&x.array, rows ? &rows->array : nullptr, &layout.raw, &out.array, x.stream()));
  return out;
}

template <View (*operation)(const View&, const View*, const Layout&)>
Tensor with_layout(Tensor first, std::optional<Tensor> second, Tensor counts, Tensor offsets, Tensor slots,
                   Tensor invalid, int64_t align) {
  const std::optional<View> other(second);
  const Layout layout{View(counts), View(offsets), View(slots), View(invalid), align};
  return operation(View(first), other ? &*other : nullptr, layout).tensor;
}

// gcc 12 does not emit these when only TORCH_BOX names them.
template Tensor with_layout<dispatch>(Tensor, std::optional<Tensor>, Tensor, Tensor, Tensor, Tensor, int64_t);
template Tensor with_layout<combine>(Tensor, std::optional<Tensor>, Tensor, Tensor, Tensor, Tensor, int64_t);
template Tensor with_layout<dot_rows>(Tensor, std::optional<Tensor>, Tensor, Tensor, Tensor, Tensor, int64_t);

// The overload `no_grad` is the same kernel with no gradient, so that a call to it runs no Python.
constexpr const char* kOverloads[] = {"", ".no_grad"};

template <class Library>
void implement(Library& m) {
  m.impl("route", TORCH_BOX(&route));
  for (const std::string overload : kOverloads) {
    m.impl(("dispatch" + overload).c_str(), TORCH_BOX(&with_layout<dispatch>));
    m.impl(("combine" + overload).c_str(), TORCH_BOX(&with_layout<combine>));
    m.impl(("dot_rows" + overload).c_str(), TORCH_BOX(&with_layout<dot_rows>));
  }
}

}  // namespace

STABLE_TORCH_LIBRARY(moeferry, m) {
  m.def("route(Tensor topk_ids, int num_experts, int align) -> (Tensor, Tensor, Tensor, Tensor)");
  const std::string layout =
      ", Tensor counts, Tensor offsets, Tensor slots, Tensor invalid, int align) -> Tensor";
  for (const std::string overload : kOverloads) {
    m.def(("dispatch" + overload + "(Tensor x, Tensor? weights" + layout).c_str());
    m.def(("combine" + overload + "(Tensor rows, Tensor? weights" + layout).c_str());
    m.def(("dot_rows" + overload + "(Tensor x, Tensor? rows" + layout).c_str());
  }
}

STABLE_TORCH_LIBRARY_IMPL(moeferry, CPU, m) { implement(m); }
STABLE_TORCH_LIBRARY_IMPL(moeferry, CUDA, m) { implement(m); }

}  // namespace moeferry::aten
