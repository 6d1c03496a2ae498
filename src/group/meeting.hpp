// A rank's place in the store: it gathers values there, and knows which ranks are still alive.
#pragma once

#include <moeferry/comm.h>
#include <moeferry/group.h>

#include <memory>
#include <string>
#include <vector>

namespace moeferry {

class Meeting {
 public:
  // With an empty `store` it can only time out, and gather for a group of one.
  Meeting(const moeferry_group_options& options, const std::string& store);
  Meeting(const Meeting&) = delete;

  const moeferry_peers& peers() const { return peers_; }
  void gather(const void* own, int64_t bytes, void* all);
  // Throws if the store is lost. Cheap enough for every operation.
  void look_around();

 private:
  void check(const uint8_t* awaited, double idle);

  std::string job_, url_;
  moeferry_peers peers_;
  const moeferry_store* store_ = nullptr;
  std::unique_ptr<void, void (*)(void*)> self_{nullptr, nullptr};
  std::vector<uint8_t> seen_;
  std::vector<int> gone_since_;  // The look at which each rank was first missed, or 0.
  int looks_ = 0, gathers_ = 0;
  double looked_ = 0;
};

// "rank 3", or "ranks 1, 3".
std::string name_ranks(const std::vector<int>& ranks);

}  // namespace moeferry
