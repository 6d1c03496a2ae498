// A stable counting sort of the choices by expert. A work-item takes one span of the choices, in order.
#pragma once

#include <moeferry/plugin.h>

#include <algorithm>
#include <sycl/sycl.hpp>

namespace moeferry::xpu {

struct Spans {
  int64_t choices, length, count;
  int64_t begin(size_t span) const { return span * length; }
  int64_t end(size_t span) const { return std::min(begin(span) + length, choices); }
};

inline Spans split(int64_t choices) {
  constexpr int64_t kMost = 256, kShortest = 64;
  const int64_t length = std::max(kShortest, (choices + kMost - 1) / kMost);
  return {choices, length, std::max<int64_t>(1, (choices + length - 1) / length)};
}

// Each span has a count for each expert, and a last one for the ids that are out of range.
inline int64_t scratch_size(int32_t choices, int32_t experts) { return split(choices).count * (experts + 1); }

// -1 for a dropped choice.
inline int bin_of(const moeferry_route_args& args, uint32_t choice) {
  const uint32_t token = choice / args.routing.topk, k = choice % args.routing.topk;
  const char* row = args.ids.data + token * args.ids.stride;
  const int64_t id = args.id_bits == 32 ? reinterpret_cast<const int32_t*>(row)[k]
                                        : reinterpret_cast<const int64_t*>(row)[k];
  return id >= -1 && id < args.routing.experts ? id : args.routing.experts;
}

inline void route(const moeferry_route_args& args, sycl::queue& queue) {
  const moeferry_routing r = args.routing;
  const Spans spans = split(int64_t{r.tokens} * r.topk);
  const size_t bins = r.experts + 1;
  int32_t* const counts = args.scratch;

  auto done = queue.memset(counts, 0, spans.count * bins * sizeof *counts);
  done = queue.parallel_for(sycl::range<1>(spans.count), done, [=](sycl::id<1> span) {
    for (int64_t choice = spans.begin(span); choice < spans.end(span); ++choice) {
      if (const int bin = bin_of(args, choice); bin >= 0) ++counts[span * bins + bin];
    }
  });
  // Each count becomes that of the spans before it.
  done = queue.parallel_for(sycl::range<1>(bins), done, [=](sycl::id<1> id) {
    const size_t bin = id;
    int32_t total = 0;
    for (int64_t span = 0; span < spans.count; ++span) {
      const int32_t own = counts[span * bins + bin];
      counts[span * bins + bin] = total;
      total += own;
    }
    (bin + 1 < bins ? r.counts[bin] : r.invalid[0]) = total;
  });
  done = queue.single_task(done, [=] {
    r.offsets[0] = 0;
    r.invalid[1] = -1;
    for (int e = 0; e < r.experts; ++e)
      r.offsets[e + 1] = r.offsets[e] + (r.counts[e] + (r.align - 1u)) / r.align * r.align;
  });
  queue.parallel_for(sycl::range<1>(spans.count), done, [=](sycl::id<1> span) {
    for (int64_t choice = spans.begin(span); choice < spans.end(span); ++choice) {
      const int bin = bin_of(args, choice);
      const int32_t place = bin < 0 ? -1 : counts[span * bins + bin]++;
      r.slots[choice] = bin < 0 || bin == r.experts ? -1 : r.offsets[bin] + place;
      if (bin == r.experts && place == 0) r.invalid[1] = choice;
    }
  });
}

}  // namespace moeferry::xpu
