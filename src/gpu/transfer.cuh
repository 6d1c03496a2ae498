// Moves rows between the GPU and pinned host memory.
#pragma once

#include <moeferry/plugin.h>

#include "runtime.cuh"

namespace moeferry::gpu {

inline Error pin(const moeferry_pin_args& args, Stream) { return allocate_pinned(args.memory, args.bytes); }
inline void unpin(void* memory) { (void)free_pinned(memory); }

inline Error copy(const moeferry_copy_args& args, Stream stream) {
  // One call takes only rows that follow each other at a modest distance; any others go one by one.
  const auto regular = [&](moeferry_matrix side) {
    return side.stride >= args.row_bytes && side.stride <= INT32_MAX;
  };
  const bool packed = args.from.stride == args.row_bytes && args.to.stride == args.row_bytes;
  Error error = GPU(Success);
  if (!packed && regular(args.from) && regular(args.to)) {
    error = GPU(Memcpy2DAsync)(args.to.data, args.to.stride, args.from.data, args.from.stride, args.row_bytes,
                               args.rows, GPU(MemcpyDefault), stream);
  } else {
    const int64_t step = packed ? args.rows : 1;
    for (int64_t row = 0; row < args.rows && !error; row += step) {
      error = GPU(MemcpyAsync)(args.to.data + row * args.to.stride, args.from.data + row * args.from.stride,
                               step * args.row_bytes, GPU(MemcpyDefault), stream);
    }
  }
  return error ? error : GPU(StreamSynchronize)(stream);
}

}  // namespace moeferry::gpu
