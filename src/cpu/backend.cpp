#include "backend.hpp"

#include <omp.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <vector>

#include "isa.hpp"

namespace moeferry::cpu {
namespace {

// Less than this is moved sooner than threads wake.
constexpr int64_t kParallelBytes = 256 << 10;
// This many bytes of rows push an output out of the cache before it is read, so fetching its old contents is
// wasted.
constexpr int64_t kStreamingBytes = 32 << 20;

// GNU OpenMP in a forked child waits forever for its parent's threads, so a child works alone.
bool forked = false;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

int max_threads() { return forked ? 1 : omp_get_max_threads(); }

int threads_for(double bytes) { return bytes < kParallelBytes ? 1 : max_threads(); }

bool should_stream(const moeferry_routing& r, int64_t row_bytes) {
  return r.num_rows * row_bytes >= kStreamingBytes && row_bytes >= 1024;
}

// malloc maps a large result anew, and with small pages the faults cost more than filling it. NumPy gives the
// same advice for its own arrays; torch does not.
void advise_huge_pages(moeferry_matrix out, int64_t rows, int64_t row_bytes) {
  constexpr uintptr_t kHugePage = 2 << 20;
  if (rows * row_bytes < kStreamingBytes || out.stride != row_bytes) return;
  const uintptr_t skip = -reinterpret_cast<uintptr_t>(out.data) % kHugePage;
  madvise(out.data + skip, (rows * row_bytes - skip) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

struct Share {
  int thread, threads;
  // This thread's part of [0, size) starts at begin(size) and stops before end(size).
  int64_t begin(int64_t size) const { return size * thread / threads; }
  int64_t end(int64_t size) const { return size * (thread + 1) / threads; }
};

template <class Work>
void in_parallel(int threads, Work work) {
  if (threads == 1) return work(Share{0, 1});
#pragma omp parallel num_threads(threads)
  work(Share{omp_get_thread_num(), omp_get_num_threads()});
}

char* row(moeferry_matrix matrix, int64_t index) { return matrix.data + index * matrix.stride; }

// A counting sort on one thread: the ids are tiny beside the rows that they steer.
template <class Id>
moeferry_status sort(const moeferry_routing& r, moeferry_matrix ids, moeferry_message* message) {
  std::vector<int32_t> next(r.experts);
  for (int32_t t = 0; t < r.tokens; ++t) {
    for (int32_t k = 0; k < r.topk; ++k) {
      const int64_t id = reinterpret_cast<const Id*>(row(ids, t))[k];
      if (id < -1 || id >= r.experts) {
        std::snprintf(message->text, sizeof message->text,
                      "topk_ids[%d, %d] is %" PRId64 "; an id must be from 0 to %d, or -1 to drop the choice",
                      t, k, id, r.experts - 1);
        return MOEFERRY_ERROR_VALUE;
      }
      if (id >= 0) ++next[id];
    }
  }

  int64_t offset = 0;
  for (int32_t e = 0; e < r.experts; ++e) {
    r.counts[e] = next[e];
    r.offsets[e] = next[e] = offset;
    offset += (int64_t{r.counts[e]} + r.align - 1) / r.align * r.align;
  }
  r.offsets[r.experts] = offset;
  r.invalid[0] = 0;
  r.invalid[1] = -1;

  for (int32_t t = 0; t < r.tokens; ++t) {
    for (int32_t k = 0; k < r.topk; ++k) {
      const int64_t id = reinterpret_cast<const Id*>(row(ids, t))[k];
      r.slots[t * r.topk + k] = id >= 0 && id < r.experts ? next[id]++ : -1;
    }
  }
  return MOEFERRY_OK;
}

int64_t scratch_size(int32_t, int32_t) { return 0; }

moeferry_status route(const moeferry_route_args* args, moeferry_queue, moeferry_message* message) {
  return (args->id_bits == 32 ? sort<int32_t> : sort<int64_t>)(args->routing, args->ids, message);
}

// Zeroes this thread's share of the rows that get no token.
void zero_unused(const moeferry_routing& r, moeferry_matrix rows, int64_t bytes, Share share) {
  const auto clamp = [&](int64_t index) { return std::clamp<int64_t>(index, 0, r.num_rows); };
  const auto zero = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) std::memset(row(rows, i), 0, bytes);
  };
  for (int64_t e = share.begin(r.experts), end = share.end(r.experts); e < end; ++e) {
    zero(clamp(int64_t{r.offsets[e]} + r.counts[e]), clamp(r.offsets[e + 1]));
  }
  const int64_t used = clamp(r.offsets[r.experts]);
  zero(used + share.begin(r.num_rows - used), used + share.end(r.num_rows - used));
}

moeferry_status dispatch(const moeferry_dispatch_args* args, moeferry_queue, moeferry_message* message) {
  const Isa* isa = chosen_isa(message);
  if (!isa) return MOEFERRY_ERROR_PLUGIN;
  const moeferry_routing& r = args->routing;
  const int64_t bytes = args->row_bytes, total = r.num_rows * bytes;
  const bool streaming = should_stream(r, bytes);
  advise_huge_pages(args->out, r.num_rows, bytes);

  in_parallel(threads_for(total), [&](Share share) {
    for (int64_t t = share.begin(r.tokens), end = share.end(r.tokens); t < end; ++t) {
      for (int32_t k = 0; k < r.topk; ++k) {
        const int32_t slot = r.slots[t * r.topk + k];
        if (slot < 0 || slot >= r.num_rows) continue;
        if (streaming) {
          isa->kernels->stream_row(row(args->out, slot), row(args->x, t), bytes);
        } else {
          std::memcpy(row(args->out, slot), row(args->x, t), bytes);
        }
      }
    }
    if (streaming) isa->kernels->fence();
    zero_unused(r, args->out, bytes, share);
  });
  return MOEFERRY_OK;
}

moeferry_status combine(const moeferry_weighted_args* args, moeferry_queue, moeferry_message* message) {
  return combine_into(args->row_type, args, message);
}

moeferry_status dispatch_weighted(const moeferry_weighted_args* args, moeferry_queue,
                                  moeferry_message* message) {
  const Isa* isa = chosen_isa(message);
  if (!isa) return MOEFERRY_ERROR_PLUGIN;
  const Kernels& kernels = *isa->kernels;
  const moeferry_routing& r = args->routing;
  const bool streaming = should_stream(r, args->row_bytes);
  advise_huge_pages(args->rows, r.num_rows, args->row_bytes);

  in_parallel(threads_for(r.num_rows * args->row_bytes), [&](Share share) {
    for (int64_t t = share.begin(r.tokens), end = share.end(r.tokens); t < end; ++t) {
      for (int32_t k = 0; k < r.topk; ++k) {
        const int32_t slot = r.slots[t * r.topk + k];
        if (slot < 0 || slot >= r.num_rows) continue;
        const Term term{row(args->tokens, t),
                        kernels.read_float(args->weight_type, row(args->weights, t), k)};
        kernels.sum_rows(args->row_type, args->row_type, row(args->rows, slot), &term, 1, args->row_bytes,
                         streaming);
      }
    }
    if (streaming) kernels.fence();
    zero_unused(r, args->rows, args->row_bytes, share);
  });
  return MOEFERRY_OK;
}

moeferry_status dot_rows(const moeferry_weighted_args* args, moeferry_queue, moeferry_message* message) {
  const Isa* isa = chosen_isa(message);
  if (!isa) return MOEFERRY_ERROR_PLUGIN;
  const Kernels& kernels = *isa->kernels;
  const moeferry_routing& r = args->routing;

  in_parallel(threads_for(r.tokens * args->row_bytes * (r.topk + 1.0)), [&](Share share) {
    for (int64_t t = share.begin(r.tokens), end = share.end(r.tokens); t < end; ++t) {
      for (int32_t k = 0; k < r.topk; ++k) {
        const int32_t slot = r.slots[t * r.topk + k];
        double sum = 0;
        if (slot >= 0 && slot < r.num_rows && args->row_bytes > 0) {
          sum = kernels.dot(args->row_type, row(args->tokens, t), row(args->rows, slot), args->row_bytes);
        }
        kernels.write_float(args->weight_type, row(args->weights, t), k, sum);
      }
    }
  });
  return MOEFERRY_OK;
}

moeferry_status probe(moeferry_message* message) {
  const Isa* isa = chosen_isa(message);
  if (!isa) return MOEFERRY_ERROR_PLUGIN;
  std::snprintf(message->text, sizeof message->text, "runs on %s, threads: %d", isa->name, max_threads());
  return MOEFERRY_OK;
}

constexpr moeferry_backend kBackend = {scratch_size, route,   dispatch, combine, dispatch_weighted,
                                       dot_rows,     nullptr, nullptr,  nullptr, nullptr};

}  // namespace

moeferry_status combine_into(moeferry_float out_type, const moeferry_weighted_args* args,
                             moeferry_message* message) {
  const Isa* isa = chosen_isa(message);
  if (!isa) return MOEFERRY_ERROR_PLUGIN;
  const Kernels& kernels = *isa->kernels;
  const moeferry_routing& r = args->routing;
  const int threads = threads_for(r.tokens * args->row_bytes * (r.topk + 1.0));
  // Allocated here, as no exception may leave a parallel region. The gap keeps threads off each other's
  // lines.
  const int64_t spacing = r.topk + int64_t{8};
  std::vector<Term> all_terms(threads * spacing);
  advise_huge_pages(args->tokens, r.tokens, args->row_bytes / bytes_of(args->row_type) * bytes_of(out_type));
  // malloc maps a large result anew, and each page is then still in the cache from being zeroed.
  const bool streaming = should_stream(r, args->row_bytes) && r.tokens * args->row_bytes < kStreamingBytes;

  in_parallel(threads, [&](Share share) {
    Term* terms = &all_terms[share.thread * spacing];
    for (int64_t t = share.begin(r.tokens), end = share.end(r.tokens); t < end; ++t) {
      int count = 0;
      for (int32_t k = 0; k < r.topk; ++k) {
        const int32_t slot = r.slots[t * r.topk + k];
        if (slot < 0 || slot >= r.num_rows) continue;
        const double weight =
            args->weights.data ? kernels.read_float(args->weight_type, row(args->weights, t), k) : 1;
        terms[count++] = {row(args->rows, slot), weight};
      }
      kernels.sum_rows(args->row_type, out_type, row(args->tokens, t), terms, count, args->row_bytes,
                       streaming);
    }
    if (streaming) kernels.fence();
  });
  return MOEFERRY_OK;
}

const moeferry_plugin plugin = {MOEFERRY_PLUGIN_ABI, "cpu", MOEFERRY_VERSION, MOEFERRY_BUILT_WITH,
                                MOEFERRY_ISA_NAMES,  probe, &kBackend};

}  // namespace moeferry::cpu
