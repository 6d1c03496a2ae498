// What all of a rank's links share: the port, the registered window and the completion queue.
#pragma once

#include "port.hpp"

namespace moeferry::rdma {

// Three groups at once, and their queues, fit in the usual memlock limit of 8 MiB.
constexpr int64_t kWindowBytes = 2 << 20;

class Adapter {
 public:
  explicit Adapter(int completions);

  const Port& port() const { return port_; }
  ibv_mr& window() const { return *window_; }
  ibv_cq* completions() const { return queue_.get(); }

  // Asks that the next completion end `sleep`. An earlier one will not, so poll once more in between.
  void arm();
  // For MOEFERRY_POLL_MS at most.
  void sleep();

 private:
  Port port_;
  Owned<ibv_pd> domain_;
  Owned<char> memory_;
  Owned<ibv_mr> window_;
  Owned<ibv_comp_channel> channel_;
  Owned<ibv_cq> queue_;
};

// If a verb that pins memory has just failed for the memlock limit, fails with the fix.
void blame_memlock();

template <class T>
Owned<T> own_pinned(T* object, int (*destroy)(T*), const char* what) {
  if (!object) blame_memlock();
  return own(object, destroy, what);
}

}  // namespace moeferry::rdma
