// Each operation checks its arguments against each other, then calls the device's back end.
#include <algorithm>

#include "core/argument.hpp"
#include "core/error.hpp"
#include "core/loader.hpp"

namespace moeferry {
namespace {

// The most rows that any routing of `choices` can need. Also checks that every row number fits in an int32.
int32_t count_rows(const char* name, const Argument& choices, int64_t experts, int64_t align) {
  if (experts < 1 || experts > MOEFERRY_MAX_EXPERTS) {
    fail(MOEFERRY_ERROR_VALUE, "num_experts must be from 1 to ", MOEFERRY_MAX_EXPERTS, ", but is ", experts);
  }
  if (align < 1 || align > INT32_MAX) {
    fail(MOEFERRY_ERROR_VALUE, "align must be from 1 to ", INT32_MAX, ", but is ", align);
  }
  if (choices.rows() <= INT32_MAX && choices.columns() <= INT32_MAX) {
    // Only an expert that has a row gets padding.
    const int64_t count = choices.rows() * choices.columns();
    const int64_t rows = (count + std::min(experts, count) * (align - 1)) / align * align;
    if (rows <= INT32_MAX) return rows;
  }
  fail(MOEFERRY_ERROR_VALUE, name, " of shape [", choices.rows(), ", ", choices.columns(), "] with align ",
       align, " needs more than ", INT32_MAX, " rows; split the batch or lower align");
}

// A layout whose arrays agree with each other, and are on the device of the call's first argument.
struct Layout {
  Layout(const moeferry_layout& layout, const Argument& first)
      : counts("layout.counts", &layout.counts, 1),
        offsets("layout.offsets", &layout.offsets, 1),
        slots("layout.slots", &layout.slots, 2),
        invalid("layout.invalid", &layout.invalid, 1) {
    routing.num_rows = count_rows("layout.slots", slots, counts.columns(), layout.align);
    routing.tokens = slots.rows();
    routing.topk = slots.columns();
    routing.experts = counts.columns();
    routing.align = layout.align;
    routing.counts = counts.contiguous_int32();
    routing.offsets = offsets.contiguous_int32();
    routing.slots = slots.contiguous_int32();
    routing.invalid = invalid.contiguous_int32();
    offsets.expect_shape({routing.experts + 1}, "one more than layout.counts");
    invalid.expect_shape({2}, "a count and an index");
    for (const Argument* array : {&slots, &counts, &offsets, &invalid}) array->expect_device_of(first);
  }

  void expect_apart_from(const Argument& other) const {
    for (const Argument* array : {&slots, &counts, &offsets, &invalid}) {
      if (array != &other) other.expect_apart_from(*array);
    }
  }

  Argument counts, offsets, slots, invalid;
  moeferry_routing routing;
};

void expect_output(const Argument& out, const Argument& input, const Layout& layout) {
  out.expect_device_of(input);
  out.expect_writable();
  out.expect_apart_from(input);
  layout.expect_apart_from(out);
}

template <class Function, class Args>
moeferry_status run(Function function, const Args& args, moeferry_device device, void* stream) {
  call(function, &args, moeferry_queue{device.id, stream});
  return MOEFERRY_OK;
}

moeferry_plan plan_for(const Argument& ids, int64_t experts, int64_t align) {
  ids.id_bits();
  const int32_t rows = count_rows("topk_ids", ids, experts, align);
  return {rows, backend_for(ids.device()).scratch_size(ids.rows() * ids.columns(), experts)};
}

// Checks one matrix against the other and the layout. `first` is one of the two, and sets the type and width.
moeferry_weighted_args weighted_args(const Argument& tokens, const Argument& rows, const Argument& first,
                                     const Layout& layout) {
  const moeferry_float type = first.float_type();
  const Argument& second = &first == &rows ? tokens : rows;
  second.expect_type_of(first);
  second.expect_device_of(first);
  second.float_type();
  const bool from_rows = &first == &rows;
  rows.expect_shape({layout.routing.num_rows, first.columns()},
                    from_rows ? "the layout's num_rows" : "the layout's num_rows, as wide as x");
  tokens.expect_shape({layout.routing.tokens, first.columns()}, from_rows
                                                                    ? "a row for each token, as wide as rows"
                                                                    : "a row for each token of the layout");
  return {layout.routing, tokens.matrix(), rows.matrix(), {}, first.row_bytes(), type, type};
}

void add_weights(moeferry_weighted_args& args, const Argument& weights, const Argument& first) {
  weights.expect_device_of(first);
  args.weight_type = weights.float_type();
  if (args.row_type == MOEFERRY_FLOAT64 || args.weight_type == MOEFERRY_FLOAT64)
    weights.expect_type_of(first);
  weights.expect_shape({args.routing.tokens, args.routing.topk}, "that of topk_ids");
  args.weights = weights.matrix();
}

}  // namespace
}  // namespace moeferry

using namespace moeferry;

const char* moeferry_version() { return MOEFERRY_VERSION; }

moeferry_status moeferry_route_plan(const moeferry_array* topk_ids, int64_t num_experts, int64_t align,
                                    moeferry_plan* plan) try {
  required("plan", plan) = plan_for(Argument("topk_ids", topk_ids, 2), num_experts, align);
  return MOEFERRY_OK;
} catch (...) {
  return report_exception();
}

moeferry_status moeferry_route(const moeferry_array* topk_ids, int64_t num_experts,
                               const moeferry_layout* raw_layout, const moeferry_array* raw_scratch,
                               void* stream) try {
  const Argument ids("topk_ids", topk_ids, 2);
  const moeferry_plan plan = plan_for(ids, num_experts, required("layout", raw_layout).align);
  const Layout layout(*raw_layout, ids);
  layout.counts.expect_shape({num_experts}, "num_experts");
  layout.slots.expect_shape({ids.rows(), ids.columns()}, "that of topk_ids");
  for (const Argument* out : {&layout.counts, &layout.offsets, &layout.slots, &layout.invalid}) {
    expect_output(*out, ids, layout);
  }

  moeferry_route_args args{layout.routing, ids.matrix(), ids.id_bits(), nullptr};
  if (plan.scratch_size > 0) {
    const Argument scratch("scratch", raw_scratch, 1);
    if (scratch.columns() < plan.scratch_size)
      scratch.expect_shape({plan.scratch_size}, "or longer, by the plan");
    expect_output(scratch, ids, layout);
    args.scratch = scratch.contiguous_int32();
  }
  return run(backend_for(ids.device()).route, args, ids.device(), stream);
} catch (...) {
  return report_exception();
}

moeferry_status moeferry_dispatch(const moeferry_array* raw_x, const moeferry_layout* raw_layout,
                                  const moeferry_array* raw_out, void* stream) try {
  const Argument x("x", raw_x, 2);
  const Layout layout(required("layout", raw_layout), x);
  x.expect_shape({layout.routing.tokens, x.columns()}, "a row for each token of the layout");
  const Argument out("out", raw_out, 2);
  out.expect_type_of(x);
  out.expect_shape({layout.routing.num_rows, x.columns()}, "the layout's num_rows, as wide as x");
  expect_output(out, x, layout);
  if (out.empty()) return MOEFERRY_OK;

  const moeferry_dispatch_args args{layout.routing, x.matrix(), out.matrix(), x.row_bytes()};
  return run(backend_for(x.device()).dispatch, args, x.device(), stream);
} catch (...) {
  return report_exception();
}

moeferry_status moeferry_combine(const moeferry_array* raw_rows, const moeferry_layout* raw_layout,
                                 const moeferry_array* raw_weights, const moeferry_array* raw_out,
                                 void* stream) try {
  const Argument rows("rows", raw_rows, 2);
  const Layout layout(required("layout", raw_layout), rows);
  const Argument out("out", raw_out, 2);
  moeferry_weighted_args args = weighted_args(out, rows, rows, layout);
  expect_output(out, rows, layout);
  if (raw_weights) {
    const Argument weights("weights", raw_weights, 2);
    add_weights(args, weights, rows);
    out.expect_apart_from(weights);
  }
  if (out.empty()) return MOEFERRY_OK;
  return run(backend_for(rows.device()).combine, args, rows.device(), stream);
} catch (...) {
  return report_exception();
}

moeferry_status moeferry_dispatch_weighted(const moeferry_array* raw_x, const moeferry_layout* raw_layout,
                                           const moeferry_array* raw_weights, const moeferry_array* raw_out,
                                           void* stream) try {
  const Argument x("x", raw_x, 2), weights("weights", raw_weights, 2), out("out", raw_out, 2);
  const Layout layout(required("layout", raw_layout), x);
  moeferry_weighted_args args = weighted_args(x, out, x, layout);
  add_weights(args, weights, x);
  expect_output(out, x, layout);
  out.expect_apart_from(weights);
  if (out.empty()) return MOEFERRY_OK;
  return run(backend_for(x.device()).dispatch_weighted, args, x.device(), stream);
} catch (...) {
  return report_exception();
}

moeferry_status moeferry_dot_rows(const moeferry_array* raw_x, const moeferry_array* raw_rows,
                                  const moeferry_layout* raw_layout, const moeferry_array* raw_out,
                                  void* stream) try {
  const Argument x("x", raw_x, 2), rows("rows", raw_rows, 2), out("out", raw_out, 2);
  const Layout layout(required("layout", raw_layout), x);
  moeferry_weighted_args args = weighted_args(x, rows, x, layout);
  add_weights(args, out, x);
  expect_output(out, x, layout);
  out.expect_apart_from(rows);
  if (out.empty()) return MOEFERRY_OK;
  return run(backend_for(x.device()).dot_rows, args, x.device(), stream);
} catch (...) {
  return report_exception();
}

moeferry_status moeferry_combine_backward(const moeferry_array* raw_grad, const moeferry_array* raw_rows,
                                          const moeferry_layout* raw_layout,
                                          const moeferry_array* raw_weights,
                                          const moeferry_array* raw_rows_grad,
                                          const moeferry_array* raw_weights_grad, void* stream) try {
  const Argument grad("grad", raw_grad, 2), rows("rows", raw_rows, 2), weights("weights", raw_weights, 2);
  const Argument rows_grad("rows_grad", raw_rows_grad, 2), weights_grad("weights_grad", raw_weights_grad, 2);
  const Layout layout(required("layout", raw_layout), grad);
  moeferry_weighted_args scale = weighted_args(grad, rows_grad, grad, layout),
                         dot = weighted_args(grad, rows, grad, layout);
  add_weights(scale, weights, grad);
  add_weights(dot, weights_grad, grad);
  weights_grad.expect_type_of(weights);
  rows_grad.expect_apart_from(weights_grad);
  for (const Argument* out : {&rows_grad, &weights_grad}) {
    for (const Argument* input : {&grad, &rows, &weights}) expect_output(*out, *input, layout);
  }

  const auto both = combine_backward_for(grad.device());
  if (both && !rows_grad.empty() && !weights_grad.empty()) {
    moeferry_backward_args args{dot, scale.rows, dot.weights};
    args.inputs.weights = scale.weights;
    return run(both, args, grad.device(), stream);
  }
  const moeferry_backend& backend = backend_for(grad.device());
  if (!rows_grad.empty()) run(backend.dispatch_weighted, scale, grad.device(), stream);
  return weights_grad.empty() ? MOEFERRY_OK : run(backend.dot_rows, dot, grad.device(), stream);
} catch (...) {
  return report_exception();
}
