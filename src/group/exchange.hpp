// The exchange algorithm, on host memory.
//
// Tokens pass through one buffer. Its first rows are the visitors: the tokens that chose this rank's experts,
// by rank and token. After them come this rank's tokens for the other ranks. A token that stays home is
// placed straight among the visitors. Combine uses the same rows for the partial sums, in the other
// direction.
#pragma once

#include "group/group.hpp"

struct moeferry_handle {
  // Counts the tokens for each rank, with no communication. Throws on an id that is out of range.
  moeferry_handle(moeferry_group& group, const moeferry::Argument& topk_ids, moeferry_matrix ids,
                  int32_t num_experts, int32_t align);

  void route(moeferry_group& group, const std::vector<int64_t>& visitors_from);
  void dispatch(moeferry_group& group, moeferry_matrix x, moeferry_matrix out, int64_t row_bytes) const;
  // `args` describes the caller's arrays; its routing is not read.
  void combine(moeferry_group& group, const moeferry_weighted_args& args, bool weighted) const;

  int32_t num_rows() const { return offsets.back(); }

  const int64_t owner, number;                 // The group's serial, and this handle's among the group's.
  const int32_t tokens, topk, experts, align;  // `experts` counts one rank's.
  std::vector<int64_t> tokens_for;
  std::vector<int32_t> counts, offsets;

 private:
  moeferry_routing to_ranks() const;
  moeferry_routing to_experts() const;
  int32_t buffer_rows() const { return outgoing_start_.back(); }
  // Takes a row for each of this rank's tokens, and fills the visitors' rows of `buffer`.
  void forward(moeferry_group& group, moeferry_matrix from, moeferry_matrix buffer) const;
  void send(moeferry_group& group, char* buffer, int64_t row_bytes, bool back) const;

  std::vector<int32_t> ids_;
  std::vector<int32_t> visitor_start_, outgoing_start_;  // The first buffer row from each rank, and for each.
  std::vector<int32_t> places_;                          // [T, K]: a row for the first choice on each rank.
  std::vector<int32_t> slots_;                           // [visitors, K]
};
