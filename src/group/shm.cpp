// The transport for one host: a ring buffer in shared memory for each ordered pair of ranks.
//
// The memory is a memfd of rank 0's, which the others open through /proc. It has no name in any folder, so
// however the ranks end, nothing is left behind, and a container's small /dev/shm is no limit.
#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "group/builtin.hpp"
#include "group/posix.hpp"
#include "internal/transport.hpp"

namespace moeferry {
namespace {

// Small enough that the reader finds a chunk still in the cache, while the writer fills the next.
constexpr int64_t kChunkBytes = 64 << 10;
constexpr double kSpinSeconds = 200e-6;

struct alignas(128) Counter {
  std::atomic<int64_t> bytes;
};
struct Ring {
  Counter written, read;
};
struct alignas(128) Doorbell {
  std::atomic<uint32_t> rings, asleep;
};

class Shm {
 public:
  explicit Shm(const moeferry_peers& peers)
      : peers_(peers),
        rank_(peers.member.rank),
        size_(peers.member.size),
        capacity_(size_ <= 16 ? 8 * kChunkBytes : kChunkBytes),
        bytes_(size_ * sizeof(Doorbell) + size_ * size_ * (sizeof(Ring) + capacity_)) {
    if (rank_ == 0) {
      file_ = File(memfd_create("moeferry", MFD_CLOEXEC));
      if (file_ < 0 || ftruncate(file_, bytes_) != 0)
        fail_with_errno("make shared memory", "use another transport");
    }
    const int32_t own[] = {getpid(), file_};
    std::vector<int32_t> all(2 * size_);
    call(peers.gather, peers.context, own, sizeof own, all.data());
    const std::string path = "/proc/" + std::to_string(all[0]) + "/fd/" + std::to_string(all[1]);
    if (rank_ != 0) file_ = File(open(path.c_str(), O_RDWR | O_CLOEXEC));
    void* memory =
        file_ < 0 ? MAP_FAILED : mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
    if (memory == MAP_FAILED) fail_with_errno("map rank 0's memory, " + path, "check that it still runs");
    memory_ = static_cast<char*>(memory);
  }

  ~Shm() { munmap(memory_, bytes_); }

  void all_to_all(const moeferry_span* send, const moeferry_span* receive) {
    std::vector<moeferry_span> out(send, send + size_), in(receive, receive + size_);
    std::vector<uint8_t> awaited(size_);
    double progress = seconds_now(), checked = progress;
    while (true) {
      const uint32_t rings = doorbell(rank_).rings;
      bool moved = false, left = false;
      for (int step = 1; step < size_; ++step) {
        const int peer = (rank_ + step) % size_;
        moved |= push(peer, out[peer]);
        moved |= pull(peer, in[peer]);
        left |= awaited[peer] = out[peer].bytes || in[peer].bytes;
      }
      if (!left) return;
      const double now = seconds_now();
      if (moved) {
        progress = now;
      } else if (now - checked >= MOEFERRY_POLL_MS / 1e3) {
        checked = now;
        call(peers_.check, peers_.context, awaited.data(), now - progress);
      } else if (now - progress < kSpinSeconds) {
        sched_yield();
      } else {
        sleep(rings);
      }
    }
  }

  void barrier() {
    char token = 0, ignored;
    all_to_all(std::vector<moeferry_span>(size_, {&token, 1}).data(),
               std::vector<moeferry_span>(size_, {&ignored, 1}).data());
  }

 private:
  Doorbell& doorbell(int rank) const { return reinterpret_cast<Doorbell*>(memory_)[rank]; }
  Ring& ring(int from, int to) const {
    return *reinterpret_cast<Ring*>(memory_ + size_ * sizeof(Doorbell) +
                                    (from * size_ + to) * (sizeof(Ring) + capacity_));
  }
  char* place(Ring& ring, int64_t position) const {
    return reinterpret_cast<char*>(&ring + 1) + position % capacity_;
  }

  // The next piece: no more than is available, and not past the ring's end.
  int64_t piece(const moeferry_span& span, int64_t position, int64_t available) const {
    return std::min({span.bytes, available, kChunkBytes, capacity_ - position % capacity_});
  }

  bool push(int peer, moeferry_span& span) {
    if (!span.bytes) return false;
    Ring& to = ring(rank_, peer);
    const int64_t at = to.written.bytes, bytes = piece(span, at, capacity_ - (at - to.read.bytes));
    std::memcpy(place(to, at), span.data, bytes);
    return advance(to.written, span, bytes, peer);
  }

  bool pull(int peer, moeferry_span& span) {
    if (!span.bytes) return false;
    Ring& from = ring(peer, rank_);
    const int64_t at = from.read.bytes, bytes = piece(span, at, from.written.bytes - at);
    std::memcpy(span.data, place(from, at), bytes);
    return advance(from.read, span, bytes, peer);
  }

  bool advance(Counter& counter, moeferry_span& span, int64_t bytes, int peer) {
    if (!bytes) return false;
    span = {span.data + bytes, span.bytes - bytes};
    counter.bytes += bytes;
    Doorbell& bell = doorbell(peer);
    ++bell.rings;
    if (bell.asleep) syscall(SYS_futex, &bell.rings, FUTEX_WAKE, 1, nullptr, nullptr, 0);
    return true;
  }

  // Returns at once if the doorbell has rung since `rings` was read.
  void sleep(uint32_t rings) {
    Doorbell& bell = doorbell(rank_);
    const timespec limit = {0, MOEFERRY_POLL_MS * 1000000};
    bell.asleep = 1;
    syscall(SYS_futex, &bell.rings, FUTEX_WAIT, rings, &limit, nullptr, 0);
    bell.asleep = 0;
  }

  const moeferry_peers& peers_;
  const int64_t rank_, size_, capacity_, bytes_;
  File file_;
  char* memory_ = nullptr;
};

constexpr moeferry_transport kTransport = transport_table<Shm>();

moeferry_status probe(moeferry_message* message) {
  return report(message, MOEFERRY_OK, "connects the ranks of one host");
}

}  // namespace

const moeferry_plugin shm_plugin = {MOEFERRY_PLUGIN_ABI, "shm", MOEFERRY_VERSION, "", "", probe, &kTransport};

}  // namespace moeferry
