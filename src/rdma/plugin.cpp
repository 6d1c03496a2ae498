// The transport for InfiniBand and RoCE: a link to every other rank, and the loop that drives them.
#include <sched.h>

#include <algorithm>
#include <cstdio>
#include <vector>

#include "internal/system.hpp"
#include "internal/transport.hpp"
#include "link.hpp"

namespace moeferry::rdma {
namespace {

constexpr double kSpinSeconds = 200e-6;
// A broken link usually means a dead rank. The store gets this long to say which.
constexpr double kNamingSeconds = 5;

class Transport {
 public:
  explicit Transport(const moeferry_peers& peers)
      : peers_(peers),
        rank_(peers.member.rank),
        size_(peers.member.size),
        adapter_(size_ * kCompletionsPerLink) {
    std::vector<uint32_t> numbers(size_);
    for (int step = 1; step < size_; ++step) {
      const Link& link = links_.emplace_back(adapter_, rank_, (rank_ + step) % size_, size_);
      numbers[link.peer()] = link.number();
    }
    const auto addresses = gather<Address>({address_of(adapter_)});
    numbers = gather(numbers);
    for (Link& link : links_) link.connect(addresses[link.peer()], numbers[link.peer() * size_ + rank_]);
    gather<char>({0});  // A queue pair drops what comes before it is connected.
  }

  void all_to_all(const moeferry_span* send, const moeferry_span* receive) {
    std::vector<moeferry_span> out(send, send + size_), in(receive, receive + size_);
    std::vector<uint8_t> awaited(size_);
    double progress = seconds_now(), checked = progress;
    bool armed = false;
    while (true) {
      bool moved = poll(), left = false;
      for (Link& link : links_) {
        const int peer = link.peer();
        moved |= link.push(out[peer]);
        moved |= link.pull(in[peer]);
        // A peer that has all it needs may leave before its last acknowledgement gets here. That is no
        // failure, so it is not awaited, and the link's own retries end the wait.
        awaited[peer] = out[peer].bytes || in[peer].bytes;
        left |= awaited[peer] || link.sending();
      }
      if (!left) return;
      const double now = seconds_now();
      if (moved) progress = now;
      if (now - checked >= MOEFERRY_POLL_MS / 1e3) {
        checked = now;
        look_up(awaited, now - progress);
      } else if (now - progress < kSpinSeconds) {
        if (!moved) sched_yield();
      } else {
        armed ? adapter_.sleep() : adapter_.arm();
        armed = !armed;
      }
    }
  }

  void barrier() {
    char token = 0, ignored;
    all_to_all(std::vector<moeferry_span>(size_, {&token, 1}).data(),
               std::vector<moeferry_span>(size_, {&ignored, 1}).data());
  }

 private:
  template <class T>
  std::vector<T> gather(const std::vector<T>& own) const {
    std::vector<T> all(own.size() * size_);
    call(peers_.gather, peers_.context, own.data(), own.size() * sizeof(T), all.data());
    return all;
  }

  bool poll() {
    ibv_wc completions[32];
    const int count = ibv_poll_cq(adapter_.completions(), std::size(completions), completions);
    if (count < 0) check(EIO, "poll for completions");
    for (int index = 0; index < count; ++index)
      links_[(Link::peer_of(completions[index]) - rank_ - 1 + size_) % size_].complete(completions[index]);
    return count;
  }

  // Fails if the wait is in vain.
  void look_up(std::vector<uint8_t>& awaited, double idle) const {
    const double timeout = peers_.member.timeout;
    for (const Link& link : links_) {
      if (link.broken() && awaited[link.peer()] && idle >= std::min(kNamingSeconds, timeout)) {
        call(peers_.check, peers_.context, awaited.data(), 0.0);
        throw Error(MOEFERRY_ERROR_GROUP,
                    "the RDMA link to rank " + std::to_string(link.peer()) + " from " +
                        adapter_.port().describe() + " failed (" + link.fault() +
                        "); check that host and the network, or choose another path with "
                        "MOEFERRY_RDMA_DEVICE and MOEFERRY_RDMA_GID");
      }
      if (idle >= timeout) awaited[link.peer()] |= link.sending();
    }
    call(peers_.check, peers_.context, awaited.data(), idle);
  }

  const moeferry_peers& peers_;
  const int rank_, size_;
  Adapter adapter_;
  std::vector<Link> links_;  // From the next rank on, so that not all write to rank 0 first.
};

constexpr moeferry_transport kTransport = transport_table<Transport>();

// Makes what a group would, since only trying shows the memlock limit and a card with no reliable
// connections.
moeferry_status probe(moeferry_message* message) {
  return guarded(message, [&] {
    const Adapter adapter(kCompletionsPerLink);
    const Link link(adapter, 0, 1, 2);
    std::snprintf(message->text, sizeof message->text, "runs on %s", adapter.port().describe().c_str());
  });
}

const moeferry_plugin kPlugin = {MOEFERRY_PLUGIN_ABI, "rdma", MOEFERRY_VERSION, "ibverbs", "", probe,
                                 &kTransport};

}  // namespace
}  // namespace moeferry::rdma

const moeferry_plugin* moeferry_plugin_entry(void) { return &moeferry::rdma::kPlugin; }
