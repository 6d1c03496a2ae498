// A stable counting sort of the choices by expert.
//
// Each block places one contiguous span of the choices. For that it needs two counts for each expert: over
// all spans, and over the spans before its own. With few choices every block counts them all for itself,
// which saves a launch. With many, a first kernel leaves each span's histogram in scratch memory.
#pragma once

#include <moeferry/plugin.h>

#include "runtime.cuh"

namespace moeferry::gpu {

constexpr int kRouteThreads = 1024;
constexpr int kOneLaunchChoices = 8 * kRouteThreads;
constexpr int kExpertsPerThread = MOEFERRY_MAX_EXPERTS / kRouteThreads;
// One bin for each expert, and a last one for the ids that are out of range.
constexpr int kMaxBins = MOEFERRY_MAX_EXPERTS + 1;

struct Spans {
  uint32_t choices, length, count;
  __device__ uint32_t begin() const { return blockIdx.x * length; }
  __device__ uint32_t end() const { return begin() + length < choices ? begin() + length : choices; }
};

inline Spans split(uint32_t choices, int experts) {
  // Every block reads every histogram, so there are fewer when they are long.
  const uint32_t most = experts <= 1024 ? 128 : 32;
  const uint32_t tiles = choices ? (choices - 1) / kRouteThreads + 1 : 1;
  const uint32_t tiles_per_span = (tiles - 1) / most + 1;
  return {choices, tiles_per_span * kRouteThreads, (tiles - 1) / tiles_per_span + 1};
}

inline int64_t scratch_size(int32_t choices, int32_t experts) {
  return choices <= kOneLaunchChoices ? 0 : split(choices, experts).count * (experts + 1);
}

// -1 for a dropped choice.
__device__ inline int bin_of(const moeferry_route_args& args, uint32_t choice) {
  const uint32_t token = choice / args.routing.topk, k = choice % args.routing.topk;
  const char* row = args.ids.data + token * args.ids.stride;
  const int64_t id = args.id_bits == 32 ? reinterpret_cast<const int32_t*>(row)[k]
                                        : reinterpret_cast<const int64_t*>(row)[k];
  return id >= -1 && id < args.routing.experts ? id : args.routing.experts;
}

__global__ void __launch_bounds__(kRouteThreads) count_kernel(moeferry_route_args args, Spans spans) {
  __shared__ int histogram[kMaxBins];
  const int bins = args.routing.experts + 1;
  for (int bin = threadIdx.x; bin < bins; bin += kRouteThreads) histogram[bin] = 0;
  __syncthreads();
  for (uint32_t i = spans.begin() + threadIdx.x; i < spans.end(); i += kRouteThreads) {
    if (const int bin = bin_of(args, i); bin >= 0) atomicAdd(&histogram[bin], 1);
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < bins; bin += kRouteThreads)
    args.scratch[blockIdx.x * bins + bin] = histogram[bin];
}

struct RouteMemory {
  int total[kMaxBins];  // The size of each bin. take_place reuses the memory.
  int next[kMaxBins];   // The row for this block's next choice in each bin.
  int exchange[kRouteThreads / kNarrowestWarp];
};

// Sets `total`, and sets `next` to the choices that come before this block's span.
__device__ inline void gather_counts(const moeferry_route_args& args, Spans spans, RouteMemory& shared) {
  const int bins = args.routing.experts + 1;
  for (int bin = threadIdx.x; bin < bins; bin += kRouteThreads) shared.total[bin] = shared.next[bin] = 0;
  __syncthreads();
  if (args.scratch) {
    // Threads to spare share a bin, so that each has few loads to wait for.
    const int sharers = bins < kRouteThreads ? kRouteThreads / bins : 1;
    for (int i = threadIdx.x; i < bins * sharers; i += kRouteThreads) {
      const int bin = i % bins;
      int total = 0, before = 0;
#pragma unroll 8
      for (uint32_t span = i / bins; span < spans.count; span += sharers) {
        const int count = args.scratch[span * bins + bin];
        total += count;
        if (span < blockIdx.x) before += count;
      }
      if (total) atomicAdd(&shared.total[bin], total);
      if (before) atomicAdd(&shared.next[bin], before);
    }
  } else {
    for (uint32_t i = threadIdx.x; i < spans.choices; i += kRouteThreads) {
      const int bin = bin_of(args, i);
      if (bin >= 0) atomicAdd(&shared.total[bin], 1);
      if (bin >= 0 && i < spans.begin()) atomicAdd(&shared.next[bin], 1);
    }
  }
  __syncthreads();
}

// Adds each expert's offset to `next`. The first block also writes the counts and offsets out.
__device__ inline void add_offsets(const moeferry_routing& r, RouteMemory& shared) {
  const auto padded = [&](int e) { return (shared.total[e] + (r.align - 1u)) / r.align * r.align; };
  const int thread = threadIdx.x, first = thread * kExpertsPerThread;
  const int end = first + kExpertsPerThread < r.experts ? first + kExpertsPerThread : r.experts;
  int own = 0;
  for (int e = first; e < end; ++e) own += padded(e);

  const int lane = thread % warp_size(), warp = thread / warp_size();
  int sum = own;
  for (int step = 1; step < warp_size(); step *= 2) {
    const int earlier = from_lane(sum, lane - step);
    if (lane >= step) sum += earlier;
  }
  if (lane == warp_size() - 1) shared.exchange[warp] = sum;
  __syncthreads();
  for (int earlier = 0; earlier < warp && first < end; ++earlier) sum += shared.exchange[earlier];

  int offset = sum - own;
  for (int e = first; e < end; ++e) {
    shared.next[e] += offset;
    offset += padded(e);
    if (blockIdx.x == 0) {
      r.counts[e] = shared.total[e];
      r.offsets[e + 1] = offset;
    }
  }
  if (blockIdx.x == 0 && thread == 0) {
    r.offsets[0] = 0;
    r.invalid[0] = shared.total[r.experts];
    if (shared.total[r.experts] == 0) r.invalid[1] = -1;
  }
  __syncthreads();
}

// The lanes of this warp that have the same key, which is at most `largest`.
__device__ inline uint64_t peers_of(int key, int largest) {
  uint64_t peers = ballot(true);
  for (int bit = 1; bit <= largest; bit *= 2) {
    const uint64_t set = ballot(key & bit);
    peers &= key & bit ? set : ~set;
  }
  return peers;
}

// Gives each thread the next place in its bin, in the order of the threads.
//
// Atomics would hand out places in an order that changes from run to run. So each warp posts its count for
// each bin in a byte, and a thread adds up the bytes of the warps before its own. With many bins only some
// warps' bytes fit, and they go in rounds.
__device__ inline int take_place(int bin, int bins, RouteMemory& shared) {
  const int lane = threadIdx.x % warp_size(), warps = kRouteThreads / warp_size();
  const uint64_t peers = peers_of(bin + 1, bins);
  const int rank = count_bits(peers & ((uint64_t{1} << lane) - 1));
  const int words = bins * (warps / 4) <= kMaxBins ? warps / 4 : bins * 2 <= kMaxBins ? 2 : 1;
  int place = -1;
#pragma unroll 1
  for (int first = 0; first < warps; first += 4 * words) {
    const int warp = static_cast<int>(threadIdx.x / warp_size()) - first;
    const bool active = bin >= 0 && warp >= 0 && warp < 4 * words;
#pragma unroll 1
    for (int i = threadIdx.x; i < words * bins; i += kRouteThreads) shared.total[i] = 0;
    __syncthreads();
    if (active && rank == 0)
      reinterpret_cast<unsigned char*>(&shared.total[warp / 4 * bins + bin])[warp % 4] = count_bits(peers);
    __syncthreads();
    if (active) {
      const auto pair_sums = [](uint32_t bytes) { return (bytes & 0xff00ff) + (bytes >> 8 & 0xff00ff); };
      uint32_t sums = pair_sums(shared.total[warp / 4 * bins + bin] & ((1u << warp % 4 * 8) - 1));
#pragma unroll 1
      for (int word = 0; word < warp / 4; ++word) sums += pair_sums(shared.total[word * bins + bin]);
      place = shared.next[bin] + (sums & 0xffff) + (sums >> 16) + rank;
    }
    __syncthreads();
    if (active && rank == 0) atomicAdd(&shared.next[bin], count_bits(peers));
  }
  return place;
}

__global__ void __launch_bounds__(kRouteThreads) place_kernel(moeferry_route_args args, Spans spans) {
  __shared__ RouteMemory shared;
  const moeferry_routing& r = args.routing;
  const auto bin_in_span = [&](uint32_t choice) { return choice < spans.end() ? bin_of(args, choice) : -1; };
  // Each id is fetched a step early, so that it arrives while the block counts.
  int next_bin = bin_in_span(spans.begin() + threadIdx.x);
  gather_counts(args, spans, shared);
  add_offsets(r, shared);
  for (uint32_t tile = spans.begin(); tile < spans.end(); tile += kRouteThreads) {
    const uint32_t choice = tile + threadIdx.x;
    const int bin = next_bin;
    next_bin = bin_in_span(choice + kRouteThreads);
    const int place = take_place(bin, r.experts + 1, shared);
    if (choice < spans.end()) r.slots[choice] = bin == r.experts ? -1 : place;
    if (bin == r.experts && place == 0) r.invalid[1] = choice;
  }
}

inline Error route(const moeferry_route_args& args, Stream stream) {
  const Spans spans = split(args.routing.tokens * args.routing.topk, args.routing.experts);
  if (args.scratch) {
    if (const Error error = launch(count_kernel, spans.count, kRouteThreads, stream, args, spans))
      return error;
  }
  return launch(place_kernel, spans.count, kRouteThreads, stream, args, spans);
}

}  // namespace moeferry::gpu
