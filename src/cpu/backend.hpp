// The CPU back end. It is linked into libmoeferry, and fills the same table as a plugin.
#pragma once

#include <moeferry/plugin.h>

namespace moeferry::cpu {

extern const moeferry_plugin plugin;

// combine, with a result of `out_type`: the type of the rows, or float32 on one side and 16 bits on the
// other.
moeferry_status combine_into(moeferry_float out_type, const moeferry_weighted_args*, moeferry_message*);

inline int64_t bytes_of(moeferry_float type) {
  return type == MOEFERRY_FLOAT64 ? 8 : type == MOEFERRY_FLOAT32 ? 4 : 2;
}

}  // namespace moeferry::cpu
