#include "adapter.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>

namespace moeferry::rdma {
namespace {

Owned<char> map_window() {
  void* memory = mmap(nullptr, kWindowBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  // Before Linux 5.12, copy-on-write after a fork would part this process from the pages that the card has.
  madvise(memory, kWindowBytes, MADV_DONTFORK);
  return {static_cast<char*>(memory), [](char* start) { return munmap(start, kWindowBytes); }};
}

}  // namespace

void blame_memlock() {
  rlimit limit;
  // A limit of 0 gives EPERM.
  if (errno != ENOMEM && errno != EPERM) return;
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return;
  throw Error(MOEFERRY_ERROR_PLUGIN,
              "the memlock limit of " + std::to_string(limit.rlim_cur >> 10) +
                  " KiB is too low, as each group pins " + std::to_string(kWindowBytes >> 10) +
                  " KiB and its queues; raise it with `ulimit -l unlimited`, in /etc/security/limits.conf, "
                  "or with Docker's `--ulimit memlock=-1`");
}

Adapter::Adapter(int completions)
    : port_(choose_port()),
      domain_(own(ibv_alloc_pd(port_.context.get()), ibv_dealloc_pd, "make a protection domain")),
      memory_(map_window()),
      window_(own_pinned(ibv_reg_mr(domain_.get(), memory_.get(), kWindowBytes,
                                    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
                         ibv_dereg_mr, "register memory")),
      channel_(own(ibv_create_comp_channel(port_.context.get()), ibv_destroy_comp_channel,
                   "make a completion channel")),
      queue_(own_pinned(ibv_create_cq(port_.context.get(), completions, nullptr, channel_.get(), 0),
                        ibv_destroy_cq, "make a completion queue")) {}

void Adapter::arm() { check(ibv_req_notify_cq(queue_.get(), 0), "ask for a notification"); }

void Adapter::sleep() {
  pollfd channel = {channel_->fd, POLLIN, 0};
  if (poll(&channel, 1, MOEFERRY_POLL_MS) <= 0) return;
  ibv_cq* queue;
  void* unused;
  check(ibv_get_cq_event(channel_.get(), &queue, &unused), "read a notification");
  ibv_ack_cq_events(queue, 1);
}

}  // namespace moeferry::rdma
