// The C ABI of groups: checks each rank's arguments, and moves GPU arrays to the host and back.
#include <unistd.h>

#include <cstring>
#include <optional>

#include "core/error.hpp"
#include "group/exchange.hpp"

using namespace moeferry;

namespace {

const moeferry_handle& handle_of(const moeferry_group& group, const moeferry_handle* handle) {
  if (required("handle", handle).owner != group.serial)
    fail(MOEFERRY_ERROR_VALUE, "handle is from another group; pass one of this group's");
  return *handle;
}

void expect_output(const Argument& out, const Argument& input, int64_t rows, const char* reason) {
  out.expect_type_of(input);
  out.expect_shape({rows, input.columns()}, reason);
  out.expect_device_of(input);
  out.expect_writable();
  out.expect_apart_from(input);
}

std::string describe(const char* call, const moeferry_handle& handle, const Argument& array) {
  return join(call, " with handle ", handle.number, " and rows of ", array.columns(), " ", array.type_name());
}

void deliver(moeferry_group& group, const std::vector<int32_t>& values, const Argument& out, void* stream) {
  std::memcpy(group.output.place_for(out).data, values.data(), out.row_bytes());
  group.output.deliver(out, stream);
}

}  // namespace

moeferry_status moeferry_group_open(const moeferry_group_options* options, moeferry_group** group) try {
  required("group", group) = nullptr;
  *group = new moeferry_group(required("options", options));
  return MOEFERRY_OK;
} catch (...) {
  return report_exception();
}

void moeferry_group_close(moeferry_group* group) {
  // In a forked child, closing would take the parent out of the group.
  if (group && group->process == getpid()) delete group;
}

const char* moeferry_group_transport(const moeferry_group* group) { return group->transport_name; }
int64_t moeferry_handle_rows(const moeferry_handle* handle) { return handle->num_rows(); }
void moeferry_handle_free(moeferry_handle* handle) { delete handle; }

moeferry_status moeferry_group_barrier(moeferry_group* group) try {
  // To agree is to have heard from every rank.
  required("group", group).collective([] { return Proposal{"barrier", {}}; }, [](const auto&) {});
  return MOEFERRY_OK;
} catch (...) {
  return report_exception();
}

moeferry_status moeferry_group_decline(moeferry_group* group, const char* reason) try {
  required("group", group)
      .collective([&]() -> Proposal { fail(MOEFERRY_ERROR_VALUE, &required("reason", reason)); }, {});
  return MOEFERRY_OK;
} catch (...) {
  const moeferry_status status = report_exception();
  return status == MOEFERRY_ERROR_VALUE && group && reason ? MOEFERRY_OK : status;
}

moeferry_status moeferry_group_route(moeferry_group* raw_group, const moeferry_array* topk_ids,
                                     int64_t num_experts, int64_t align, const moeferry_array* raw_counts,
                                     const moeferry_array* raw_offsets, void* stream,
                                     moeferry_handle** result) try {
  moeferry_group& group = required("group", raw_group);
  std::unique_ptr<moeferry_handle> handle;
  std::optional<Argument> counts, offsets;
  const auto propose = [&] {
    required("handle", result) = nullptr;
    moeferry_plan plan;  // Made for its checks.
    if (const moeferry_status status = moeferry_route_plan(topk_ids, num_experts, align, &plan))
      fail(status, moeferry_last_error());
    if (num_experts % group.size) {
      fail(MOEFERRY_ERROR_VALUE, "num_experts is ", num_experts, ", which ", group.size,
           " ranks cannot share equally; use a multiple");
    }
    counts.emplace("counts", raw_counts, 1).expect_shape({num_experts / group.size}, "this rank's experts");
    offsets.emplace("offsets", raw_offsets, 1)
        .expect_shape({num_experts / group.size + 1}, "one more than counts");
    for (const Argument* out : {&*counts, &*offsets}) {
      out->contiguous_int32();
      out->expect_writable();
    }
    const Argument ids("topk_ids", topk_ids, 2);
    handle =
        std::make_unique<moeferry_handle>(group, ids, group.inputs[0].fetch(ids, stream), num_experts, align);
    return Proposal{join("route for top-", handle->topk, " of ", num_experts, " experts"),
                    handle->tokens_for};
  };
  group.collective(propose, [&](const std::vector<int64_t>& visitors) {
    ++group.routings;
    handle->route(group, visitors);
    deliver(group, handle->counts, *counts, stream);
    deliver(group, handle->offsets, *offsets, stream);
  });
  *result = handle.release();
  return MOEFERRY_OK;
} catch (...) {
  return report_exception();
}

moeferry_status moeferry_group_dispatch(moeferry_group* raw_group, const moeferry_handle* handle,
                                        const moeferry_array* raw_x, const moeferry_array* raw_out,
                                        void* stream) try {
  moeferry_group& group = required("group", raw_group);
  std::optional<Argument> out;
  moeferry_matrix from, to;
  const auto propose = [&] {
    const Argument x("x", raw_x, 2);
    x.expect_shape({handle_of(group, handle).tokens, x.columns()}, "a row for each row of topk_ids");
    expect_output(out.emplace("out", raw_out, 2), x, handle->num_rows(), "the handle's rows, as wide as x");
    from = group.inputs[0].fetch(x, stream);
    to = group.output.place_for(*out);
    return Proposal{describe("dispatch", *handle, x), {}};
  };
  group.collective(propose, [&](const auto&) {
    handle->dispatch(group, from, to, out->row_bytes());
    group.output.deliver(*out, stream);
  });
  return MOEFERRY_OK;
} catch (...) {
  return report_exception();
}

moeferry_status moeferry_group_combine(moeferry_group* raw_group, const moeferry_handle* handle,
                                       const moeferry_array* raw_rows, const moeferry_array* raw_weights,
                                       const moeferry_array* raw_out, void* stream) try {
  moeferry_group& group = required("group", raw_group);
  std::optional<Argument> out;
  moeferry_weighted_args args{};
  const auto propose = [&] {
    const Argument rows("rows", raw_rows, 2);
    args.row_type = rows.float_type();
    rows.expect_shape({handle_of(group, handle).num_rows(), rows.columns()}, "as dispatch gave them");
    expect_output(out.emplace("out", raw_out, 2), rows, handle->tokens,
                  "a row for each token, as wide as rows");
    out->float_type();
    std::string weighting = " and no weights";
    if (raw_weights) {
      const Argument weights("weights", raw_weights, 2);
      args.weight_type = weights.float_type();
      weights.expect_shape({handle->tokens, handle->topk}, "that of topk_ids");
      weights.expect_device_of(rows);
      args.weights = group.inputs[1].fetch(weights, stream);
      weighting = " and weights of " + weights.type_name();
    }
    args.rows = group.inputs[0].fetch(rows, stream);
    args.tokens = group.output.place_for(*out);
    args.row_bytes = rows.row_bytes();
    return Proposal{describe("combine", *handle, rows) + weighting, {}};
  };
  group.collective(propose, [&](const auto&) {
    handle->combine(group, args, raw_weights);
    group.output.deliver(*out, stream);
  });
  return MOEFERRY_OK;
} catch (...) {
  return report_exception();
}
