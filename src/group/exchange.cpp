#include "group/exchange.hpp"

#include <utility>

#include "core/error.hpp"
#include "core/loader.hpp"
#include "cpu/backend.hpp"

using namespace moeferry;

namespace {

const moeferry_backend& host() { return backend_for({MOEFERRY_CPU, 0}); }

// The kernels take one structure for reading and writing a layout.
int32_t* data(const std::vector<int32_t>& values) { return const_cast<int32_t*>(values.data()); }

int32_t as_rows(int64_t rows) {
  if (rows > INT32_MAX)
    fail(MOEFERRY_ERROR_VALUE, "this rank would get more than ", INT32_MAX, " rows; split the batch");
  return rows;
}

}  // namespace

moeferry_handle::moeferry_handle(moeferry_group& group, const Argument& topk_ids, moeferry_matrix ids,
                                 int32_t num_experts, int32_t align)
    : owner(group.serial),
      number(group.routings),
      tokens(topk_ids.rows()),
      topk(topk_ids.columns()),
      experts(num_experts / group.size),
      align(align),
      tokens_for(group.size),
      counts(experts),
      offsets(experts + 1),
      ids_(tokens * topk),
      places_(tokens * topk, -1) {
  const bool wide = topk_ids.id_bits() == 64;
  std::vector<int32_t> last_token(group.size, -1);
  for (int32_t t = 0; t < tokens; ++t) {
    const char* row = ids.data + t * ids.stride;
    for (int32_t k = 0; k < topk; ++k) {
      const int64_t id =
          wide ? reinterpret_cast<const int64_t*>(row)[k] : reinterpret_cast<const int32_t*>(row)[k];
      if (id < -1 || id >= num_experts) {
        fail(MOEFERRY_ERROR_VALUE, "topk_ids[", t, ", ", k, "] is ", id, "; an id must be from 0 to ",
             num_experts - 1, ", or -1 to drop the choice");
      }
      ids_[t * topk + k] = id;
      if (id >= 0 && std::exchange(last_token[id / experts], t) != t)
        places_[t * topk + k] = tokens_for[id / experts]++;
    }
  }
}

// With no experts and one offset at the end, the kernel zeroes no row of the buffer.
moeferry_routing moeferry_handle::to_ranks() const {
  return {tokens,        topk,   0, 1, buffer_rows(), nullptr, data(outgoing_start_) + tokens_for.size(),
          data(places_), nullptr};
}

moeferry_routing moeferry_handle::to_experts() const {
  return {visitor_start_.back(), topk,          experts,      align,  num_rows(),
          data(counts),          data(offsets), data(slots_), nullptr};
}

void moeferry_handle::send(moeferry_group& group, char* buffer, int64_t row_bytes, bool back) const {
  const auto spans = [&](const std::vector<int32_t>& start) {
    std::vector<moeferry_span> found(group.size);
    for (int peer = 0; peer < group.size; ++peer) {
      if (peer != group.rank)
        found[peer] = {buffer + start[peer] * row_bytes, (start[peer + 1] - start[peer]) * row_bytes};
    }
    return found;
  };
  group.all_to_all(spans(back ? visitor_start_ : outgoing_start_),
                   spans(back ? outgoing_start_ : visitor_start_));
}

void moeferry_handle::forward(moeferry_group& group, moeferry_matrix from, moeferry_matrix buffer) const {
  const moeferry_dispatch_args pack{to_ranks(), from, buffer, buffer.stride};
  call(host().dispatch, &pack, moeferry_queue{});
  send(group, buffer.data, buffer.stride, false);
}

void moeferry_handle::route(moeferry_group& group, const std::vector<int64_t>& visitors_from) {
  visitor_start_ = {0};
  for (const int64_t count : visitors_from) visitor_start_.push_back(as_rows(visitor_start_.back() + count));
  outgoing_start_ = {visitor_start_.back()};
  for (int peer = 0; peer < group.size; ++peer) {
    outgoing_start_.push_back(as_rows(outgoing_start_.back() + (peer == group.rank ? 0 : tokens_for[peer])));
  }
  for (size_t i = 0; i < places_.size(); ++i) {
    const int peer = ids_[i] / experts;
    if (places_[i] >= 0) places_[i] += (peer == group.rank ? visitor_start_ : outgoing_start_)[peer];
  }

  // The ids travel as the tokens will. Each rank then keeps the choices that are for its own experts.
  const int64_t row_bytes = topk * sizeof(int32_t), choices = int64_t{visitor_start_.back()} * topk;
  as_rows(choices + int64_t{experts} * (align - 1));
  std::vector<int32_t> ids(int64_t{buffer_rows()} * topk);
  const moeferry_matrix buffer{reinterpret_cast<char*>(ids.data()), row_bytes};
  forward(group, {reinterpret_cast<char*>(ids_.data()), row_bytes}, buffer);
  for (int32_t& id : ids) id = id >= 0 && id / experts == group.rank ? id % experts : -1;

  slots_.resize(choices);
  int32_t invalid[2];
  moeferry_route_args sort{to_experts(), buffer, 32, nullptr};
  sort.routing.invalid = invalid;
  call(host().route, &sort, moeferry_queue{});
}

void moeferry_handle::dispatch(moeferry_group& group, moeferry_matrix x, moeferry_matrix out,
                               int64_t row_bytes) const {
  if (row_bytes == 0) return;
  const moeferry_matrix buffer{group.rows.reserve(buffer_rows() * row_bytes), row_bytes};
  forward(group, x, buffer);
  const moeferry_dispatch_args spread{to_experts(), buffer, out, row_bytes};
  call(host().dispatch, &spread, moeferry_queue{});
}

void moeferry_handle::combine(moeferry_group& group, const moeferry_weighted_args& args,
                              bool weighted) const {
  if (args.row_bytes == 0) return;
  moeferry_matrix weights{};
  if (weighted) {
    weights.stride = topk * cpu::bytes_of(args.weight_type);
    weights.data = group.weights.reserve(buffer_rows() * weights.stride);
    forward(group, args.weights, weights);
  }
  const moeferry_float sum_type = args.row_type == MOEFERRY_FLOAT64 ? MOEFERRY_FLOAT64 : MOEFERRY_FLOAT32;
  const int64_t sum_bytes = args.row_bytes / cpu::bytes_of(args.row_type) * cpu::bytes_of(sum_type);
  const moeferry_matrix sums{group.rows.reserve(buffer_rows() * sum_bytes), sum_bytes};
  const moeferry_weighted_args partial{to_experts(),   sums,          args.rows,       weights,
                                       args.row_bytes, args.row_type, args.weight_type};
  const moeferry_weighted_args whole{to_ranks(), args.tokens, sums, {}, sum_bytes, sum_type, sum_type};
  call(cpu::combine_into, sum_type, &partial);
  send(group, sums.data, sum_bytes, true);
  call(cpu::combine_into, args.row_type, &whole);
}
