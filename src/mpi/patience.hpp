// The pauses of a polling loop, and its regular question to the core: is it time to give up?
#pragma once

#include <chrono>
#include <thread>
#include <vector>

#include "error.hpp"

namespace moeferry::mpi {

using Clock = std::chrono::steady_clock;

class Patience {
 public:
  explicit Patience(const moeferry_peers& peers) : peers_(peers) {}

  void note_progress() { progress_ = Clock::now(); }
  bool check_is_due() const { return Clock::now() - checked_ >= std::chrono::milliseconds(MOEFERRY_POLL_MS); }

  void check(const std::vector<uint8_t>& awaited) {
    checked_ = Clock::now();
    const double idle = std::chrono::duration<double>(checked_ - progress_).count();
    call(peers_.check, peers_.context, awaited.data(), idle);
  }

  // MPI moves data only while it is polled, so only a long silence earns a real sleep.
  void pause() const {
    if (Clock::now() - progress_ < std::chrono::seconds(1)) return std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }

  // For MPI's own collectives, which do not say which rank is missing.
  template <class Done>
  void wait_for_all_ranks(Done done) {
    std::vector<uint8_t> others(peers_.member.size, 1);
    others[peers_.member.rank] = peers_.member.size == 1;
    for (; !done(); pause()) {
      if (check_is_due()) check(others);
    }
  }

 private:
  const moeferry_peers& peers_;
  Clock::time_point progress_ = Clock::now(), checked_ = progress_;
};

}  // namespace moeferry::mpi
