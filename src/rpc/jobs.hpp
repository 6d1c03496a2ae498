// What the master knows: who holds which rank of which job, their keys, and what each has yet to hear.
// The caller does the locking.
#pragma once

#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "master.pb.h"

namespace moeferry::rpc {

// Ends the lease of the rank that asked.
struct Refusal : std::runtime_error {
  enum Kind { kInvalid, kTaken, kOverLimit };
  Refusal(Kind kind, const std::string& message) : std::runtime_error(message), kind(kind) {}
  Kind kind;
};

class Jobs {
  struct Job;
  struct Key {
    using Owners = std::map<std::string, std::set<uint32_t>>;
    Owners owners;  // by value
    size_t count = 0;
  };

 public:
  class Member {
   protected:
    ~Member() = default;

   private:
    friend Jobs;
    // An update is due: call `next_update` as soon as it can be sent.
    virtual void wake() = 0;

    Job* job_ = nullptr;
    uint32_t rank_ = 0;
    std::map<std::string, Key::Owners::iterator> keys_;
    std::string wanted_;
    std::vector<bool> sent_;
    uint64_t heard_version_ = 0;
    bool due_ = false;
  };

  explicit Jobs(size_t max_bytes) : max_bytes_(max_bytes) {}

  void handle(Member& member, const Request& request);
  void leave(Member& member);
  // Whether there is anything to send.
  bool next_update(Member& member, Update& update);
  // Wakes the ranks of each job that has changed. News waits for this, or n arrivals would cost n² messages.
  void announce();

 private:
  struct Job {
    std::string name;
    uint32_t size = 0;
    std::map<uint32_t, Member*> members;
    std::map<std::string, Key> keys;
    uint64_t version = 0;  // of `members`
    bool changed = false;
    size_t turns_waited = 0;
  };

  void join(Member& member, const Request::Join& request);
  void set(Member& member, const Request::Set& request);
  static void wake(Member& member);
  static void add_values(Member& member, const Key& key, Update& update);
  static void add_runs(const Job& job, Update& update);

  std::map<std::string, Job> jobs_;
  size_t bytes_ = 0, max_bytes_;
};

}  // namespace moeferry::rpc
