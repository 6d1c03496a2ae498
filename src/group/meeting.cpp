#include "group/meeting.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "core/loader.hpp"
#include "group/builtin.hpp"
#include "group/posix.hpp"

namespace moeferry {
namespace {

// Ranks open their groups in the same order. Numbering them keeps a quick rank that opens its next group from
// reading the keys of a slow rank's last one.
std::string numbered(const std::string& job, const std::string& store, int rank) {
  const auto plain = [](unsigned char c) { return c < 128 && (std::isalnum(c) || std::strchr("._-", c)); };
  if (job.size() > 100 || !std::all_of(job.begin(), job.end(), plain)) {
    fail(MOEFERRY_ERROR_VALUE, "the job (MOEFERRY_JOB) is '", job,
         "'; use up to 100 letters, digits and '._-'");
  }
  static std::mutex mutex;
  static std::map<std::tuple<std::string, std::string, int>, int> opened;
  const std::lock_guard lock(mutex);
  return job + "+" + std::to_string(opened[{job, store, rank}]++);
}

const moeferry_store& store_for(const std::string& url) {
  if (url.rfind("file:///", 0) == 0) return folder_store;
  if (url.rfind("grpc://", 0) == 0) return *static_cast<const moeferry_store*>(plugin_named("rpc").functions);
  fail(MOEFERRY_ERROR_VALUE, "the store (MOEFERRY_STORE) is '", url,
       "'; write file:///absolute/path or grpc://host:port");
}

Meeting& meeting(void* context) { return *static_cast<Meeting*>(context); }

}  // namespace

std::string name_ranks(const std::vector<int>& ranks) {
  constexpr size_t kMost = 16;
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t i = 0; i < std::min(ranks.size(), kMost); ++i)
    text += (i ? ", " : "") + std::to_string(ranks[i]);
  return ranks.size() > kMost ? text + " and " + std::to_string(ranks.size() - kMost) + " more" : text;
}

Meeting::Meeting(const moeferry_group_options& options, const std::string& store)
    : job_(numbered(options.job && *options.job ? options.job : "default", store, options.rank)),
      url_(store),
      seen_(options.size),
      gone_since_(options.size) {
  peers_.member = {job_.c_str(), options.rank, options.size, options.timeout, options.interrupted};
  if (!options.interrupted) peers_.member.interrupted = [] { return 0; };
  peers_.context = this;
  peers_.gather = [](void* context, const void* own, int64_t bytes, void* all, moeferry_message* message) {
    return guarded(message, [&] { meeting(context).gather(own, bytes, all); });
  };
  peers_.check = [](void* context, const uint8_t* awaited, double idle, moeferry_message* message) {
    return guarded(message, [&] { meeting(context).check(awaited, idle); });
  };
  if (store.empty()) return;
  store_ = &store_for(store);
  void* self;
  call(store_->open, store.c_str() + store.find("://") + 3, &peers_.member, &self);
  self_ = {self, store_->close};
}

void Meeting::gather(const void* own, int64_t bytes, void* all) {
  if (!store_) return void(std::memcpy(all, own, bytes));
  const std::string key = "gather" + std::to_string(gathers_++);
  call(store_->set, self_.get(), key.c_str(), own, bytes);
  std::vector<uint8_t> found(seen_.size()), awaited(seen_.size());
  for (const double start = seconds_now();; check(awaited.data(), seconds_now() - start)) {
    call(store_->get, self_.get(), key.c_str(), all, bytes, found.data());
    for (size_t rank = 0; rank < found.size(); ++rank) {
      seen_[rank] |= found[rank];
      awaited[rank] = !found[rank];
    }
    if (std::count(found.begin(), found.end(), 0) == 0) return;
  }
}

void Meeting::look_around() {
  if (!store_ || seconds_now() - looked_ < MOEFERRY_POLL_MS / 2e3) return;
  std::vector<uint8_t> present(seen_.size());
  call(store_->present, self_.get(), present.data());
  looked_ = seconds_now();
  ++looks_;
  for (size_t rank = 0; rank < present.size(); ++rank) {
    // A store's news of who is present may lag behind the keys that it hands out.
    if (present[rank]) gone_since_[rank] = 0;
    if (!present[rank] && seen_[rank] && !gone_since_[rank]) gone_since_[rank] = looks_;
  }
}

void Meeting::check(const uint8_t* awaited, double idle) {
  const moeferry_member& member = peers_.member;
  if (member.interrupted()) fail(MOEFERRY_ERROR_INTERRUPTED, "interrupted while waiting for other ranks");
  look_around();

  // A rank that has finished may leave while its last bytes are on their way, so it gets a few more looks.
  constexpr int kGraceLooks = 5;
  std::vector<int> late, unseen, first_gone;
  int earliest = looks_;
  bool lost = false;
  for (int rank = 0; rank < member.size; ++rank) {
    if (gone_since_[rank]) earliest = std::min(earliest, gone_since_[rank]);
    if (!awaited[rank]) continue;
    (seen_[rank] || !store_ ? late : unseen).push_back(rank);
    lost |= gone_since_[rank] && looks_ - gone_since_[rank] >= kGraceLooks;
  }
  if (lost || (idle >= member.timeout && earliest < looks_)) {
    // Those that left later may only have given up on the first.
    for (int rank = 0; rank < member.size; ++rank) {
      if (gone_since_[rank] && gone_since_[rank] < earliest + kGraceLooks) first_gone.push_back(rank);
    }
    fail(MOEFERRY_ERROR_GROUP, name_ranks(first_gone),
         " died or left the group; see the output there for why");
  }
  if (idle < member.timeout) return;
  if (!unseen.empty()) {
    fail(MOEFERRY_ERROR_GROUP, name_ranks(unseen), " of ", member.size, " did not join at ", url_, " within ",
         member.timeout, " s; check that all started, with the same MOEFERRY_STORE and MOEFERRY_JOB");
  }
  fail(MOEFERRY_ERROR_GROUP, name_ranks(late), " did not answer within ", member.timeout,
       " s; check that every rank makes the same calls, or raise MOEFERRY_TIMEOUT");
}

}  // namespace moeferry
