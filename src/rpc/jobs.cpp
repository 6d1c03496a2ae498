#include "jobs.hpp"

#include <moeferry/comm.h>

#include <utility>

#include "settings.hpp"

namespace moeferry::rpc {
namespace {

// Well below the 4 MiB that a gRPC client accepts.
constexpr size_t kPageBytes = 1 << 20;
// A larger job is told less often, or telling its ranks would leave no time to admit the rest.
constexpr size_t kRanksPerTurn = 32;

template <class... Parts>
[[noreturn]] void refuse(Refusal::Kind kind, const Parts&... parts) {
  throw Refusal(kind, join(parts...));
}

void check_name(const char* what, const std::string& name) {
  if (name.empty() || name.size() > kMaxNameBytes) {
    refuse(Refusal::kInvalid, what, " has ", name.size(), " bytes; use 1 to ", kMaxNameBytes);
  }
}

// With the bookkeeping, so that empty values are not free.
size_t cost(const std::string& key, const std::string& value) { return 2 * key.size() + value.size() + 256; }

}  // namespace

void Jobs::handle(Member& member, const Request& request) {
  if (request.has_join() == (member.job_ != nullptr)) {
    refuse(Refusal::kInvalid, "a lease must start with its only Join; install one moeferry version on all");
  }
  if (request.has_join()) return join(member, request.join());
  if (request.has_set()) return set(member, request.set());
  if (!request.has_get()) refuse(Refusal::kInvalid, "unknown request; install one moeferry version on all");
  check_name("a key", request.get().key());
  member.wanted_ = request.get().key();
  member.sent_.assign(member.job_->size, false);
  wake(member);
}

void Jobs::join(Member& member, const Request::Join& request) {
  const uint32_t rank = request.rank(), size = request.size();
  check_name("the job's name", request.job());
  if (size > MOEFERRY_MAX_RANKS || rank >= size) {
    refuse(Refusal::kInvalid, "rank ", rank, " of size ", size, " is impossible; size is from 1 to ",
           MOEFERRY_MAX_RANKS, ", and rank counts from 0");
  }
  Job& job = jobs_[request.job()];
  if (job.members.empty()) {
    job.name = request.job();
    job.size = size;
  }
  if (job.size != size) {
    refuse(Refusal::kInvalid, "rank ", rank, " has size ", size, ", but rank ", job.members.begin()->first,
           " has size ", job.size, "; give all the same, and each job its own MOEFERRY_JOB");
  }
  if (!job.members.emplace(rank, &member).second) {
    refuse(Refusal::kTaken, "another process is already rank ", rank,
           " of this job; give each job its own MOEFERRY_JOB");
  }
  member.job_ = &job;
  member.rank_ = rank;
  ++job.version;
  job.changed = true;
  wake(member);
}

void Jobs::set(Member& member, const Request::Set& request) {
  const std::string &name = request.key(), &value = request.value();
  check_name("a key", name);
  if (member.keys_.count(name)) refuse(Refusal::kTaken, "the key '", name, "' is set already; use a new one");
  if (value.size() > kMaxValueBytes) {
    refuse(Refusal::kOverLimit, "a value has ", value.size(), " bytes; use up to ", kMaxValueBytes);
  }
  if (member.keys_.size() == kMaxKeysPerRank) {
    refuse(Refusal::kOverLimit, "a rank may set ", kMaxKeysPerRank, " keys; use fewer");
  }
  if (bytes_ + cost(name, value) > max_bytes_) {
    refuse(Refusal::kOverLimit, "its ", max_bytes_ >> 20, " MiB for keys are full; raise its --memory");
  }
  bytes_ += cost(name, value);
  Job& job = *member.job_;
  Key& key = job.keys[name];
  const auto owners = key.owners.try_emplace(value).first;
  owners->second.insert(member.rank_);
  member.keys_[name] = owners;
  job.changed = true;
  if (++key.count < job.size) return;
  for (const auto& [rank, other] : job.members) {
    if (other->wanted_ == name) wake(*other);
  }
}

void Jobs::leave(Member& member) {
  Job* job = std::exchange(member.job_, nullptr);
  if (!job) return;
  for (const auto& [name, owners] : std::exchange(member.keys_, {})) {
    bytes_ -= cost(name, owners->first);
    Key& key = job->keys.at(name);
    owners->second.erase(member.rank_);
    if (owners->second.empty()) key.owners.erase(owners);
    if (--key.count == 0) job->keys.erase(name);
  }
  job->members.erase(member.rank_);
  ++job->version;
  job->changed = true;
  if (job->members.empty()) jobs_.erase(jobs_.find(job->name));
}

void Jobs::announce() {
  for (auto& [name, job] : jobs_) {
    if (!job.changed || ++job.turns_waited * kRanksPerTurn < job.members.size()) continue;
    job.changed = false;
    job.turns_waited = 0;
    for (const auto& [rank, member] : job.members) wake(*member);
  }
}

void Jobs::wake(Member& member) {
  member.due_ = true;
  member.wake();
}

bool Jobs::next_update(Member& member, Update& update) {
  if (!member.job_ || !std::exchange(member.due_, false)) return false;
  const Job& job = *member.job_;
  update = Update();
  if (const auto key = job.keys.find(member.wanted_); key != job.keys.end()) {
    update.set_key(key->first);
    add_values(member, key->second, update);
  }
  if (std::exchange(member.heard_version_, job.version) == job.version && update.values().empty())
    return false;
  add_runs(job, update);
  return true;
}

void Jobs::add_values(Member& member, const Key& key, Update& update) {
  size_t bytes = 0;
  for (const auto& [data, ranks] : key.owners) {
    if (bytes >= kPageBytes) {
      member.due_ = true;
      return;
    }
    Update::Value* value = nullptr;
    for (const uint32_t rank : ranks) {
      if (member.sent_[rank]) continue;
      if (!value) {
        value = update.add_values();
        value->set_data(data);
        bytes += data.size();
      }
      value->add_ranks(rank);
      member.sent_[rank] = true;
    }
  }
}

void Jobs::add_runs(const Job& job, Update& update) {
  uint32_t start = 0, end = 0;
  for (const auto& [rank, member] : job.members) {
    if (rank != end) {
      update.add_runs(end - start);
      update.add_runs(rank - end);
      start = rank;
    }
    end = rank + 1;
  }
  update.add_runs(end - start);
}

}  // namespace moeferry::rpc
