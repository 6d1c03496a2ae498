// Connected ranks: the choice of a transport, and the agreement that starts each collective call.
#pragma once

#include <functional>
#include <mutex>

#include "group/meeting.hpp"
#include "group/staging.hpp"

namespace moeferry {

// What a rank is about to do, in words: "dispatch 4 of 7168 x bfloat16". All must say the same.
struct Proposal {
  std::string call;
  std::vector<int64_t> counts;  // One number for each rank, or none.
};

}  // namespace moeferry

struct moeferry_group {
  explicit moeferry_group(const moeferry_group_options& options);

  // `propose` checks the arguments, alone. If it throws on any rank, or the ranks propose different calls,
  // all throw, and stay in step. Otherwise `work` gets each rank's count; if that throws, the group is left.
  void collective(const std::function<moeferry::Proposal()>& propose,
                  const std::function<void(const std::vector<int64_t>&)>& work);
  void all_to_all(const std::vector<moeferry_span>& send, const std::vector<moeferry_span>& receive);
  void barrier();

  const int rank, size;
  const int64_t serial;  // Tells it from a later group at the same address.
  const int process;
  const char* transport_name = nullptr;
  int64_t routings = 0;
  // Kept between calls, because new pages cost more than the copy that fills them.
  moeferry::Buffer rows, weights;
  moeferry::Staging inputs[2], output;

 private:
  void leaving_on_failure(const std::function<void()>& work);

  std::mutex busy_;
  std::string failure_;
  std::unique_ptr<moeferry::Meeting> meeting_;
  const moeferry_transport* transport_ = nullptr;
  std::unique_ptr<void, void (*)(void*)> link_{nullptr, nullptr};
};
