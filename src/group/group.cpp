#include "group/group.hpp"

#include <sys/prctl.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <filesystem>
#include <fstream>

#include "core/loader.hpp"
#include "group/environment.hpp"
#include "group/posix.hpp"

namespace moeferry {
namespace {

constexpr const char* kTransports[] = {"shm", "rdma", "mpi"};  // Best first.
constexpr int kShm = 0, kMpi = 2, kAuto = 3;

template <size_t kSize>
void copy(char (&to)[kSize], const std::string& text) {
  std::snprintf(to, kSize, "%s", text.c_str());
}

struct Hello {
  char setting[96];        // Must be the same on all ranks.
  char host[112];          // Equal where ranks can open each other's memory.
  char lacks[kAuto][400];  // Why it cannot use each transport, or empty.
};

int transport_index(const char* name) {
  const std::string wanted = name ? name : "auto";
  const int index = std::find(kTransports, kTransports + kAuto, wanted) - kTransports;
  if (index == kAuto && wanted != "auto") {
    fail(MOEFERRY_ERROR_VALUE, "transport must be auto, shm, rdma or mpi, but is '", wanted, "'");
  }
  return index;
}

std::string why_unusable(int transport) try {
  call(plugin_named(kTransports[transport]).probe);
  return transport == kMpi && !launched_by_mpi() ? "no MPI launcher started this process" : "";
} catch (const Error& error) {
  return error.what();
}

Hello introduce(int size, int wanted) {
  Hello hello{};
  copy(hello.setting,
       "size " + std::to_string(size) + " and transport " + (wanted == kAuto ? "auto" : kTransports[wanted]));
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code ignored;
  copy(hello.host, boot + std::filesystem::read_symlink("/proc/self/ns/pid", ignored).string() +
                       std::to_string(getuid()));
  if (size > 1 && prctl(PR_GET_DUMPABLE) != 1) copy(hello.host, join("closed to others ", getpid()));
  if (wanted != kAuto) copy(hello.lacks[wanted], why_unusable(wanted));
  return hello;
}

// Every rank sees the same hellos, so all come to the same choice or the same error.
int choose(Meeting& meeting, int size, int wanted) {
  Hello own = introduce(size, wanted);
  std::vector<Hello> all(size);
  meeting.gather(&own, sizeof own, all.data());
  const auto differs = [&](auto field) {
    return std::find_if(all.begin(), all.end(),
                        [&](const Hello& one) { return std::strcmp(one.*field, all[0].*field) != 0; }) -
           all.begin();
  };
  if (const int rank = differs(&Hello::setting); rank < size) {
    fail(MOEFERRY_ERROR_VALUE, "rank 0 has ", all[0].setting, ", but rank ", rank, " has ", all[rank].setting,
         "; give all the same");
  }
  const int stranger = differs(&Hello::host);
  if (wanted == kAuto && stranger < size) {
    // Only now, because loading the network libraries is slow, and one host needs none of them.
    for (int transport = kShm + 1; transport < kAuto; ++transport)
      copy(own.lacks[transport], why_unusable(transport));
    meeting.gather(&own, sizeof own, all.data());
  }
  if (stranger < size)
    copy(all[stranger].lacks[kShm], "it is not on rank 0's host, in its container, as its user");

  std::ostringstream reasons;
  for (int transport = 0; transport < kAuto; ++transport) {
    if (wanted != kAuto && transport != wanted) continue;
    const auto lacking =
        std::find_if(all.begin(), all.end(), [&](const Hello& one) { return *one.lacks[transport]; });
    if (lacking == all.end()) return transport;
    reasons << (reasons.tellp() ? ". " : "") << "rank " << lacking - all.begin() << " cannot use "
            << kTransports[transport] << ": " << lacking->lacks[transport];
  }
  fail(MOEFERRY_ERROR_PLUGIN, reasons.str());
}

// A rank's keys go when it leaves, so it stays until the others have read why.
int choose_or_linger(Meeting& meeting, int size, int wanted) try {
  return choose(meeting, size, wanted);
} catch (const Error& error) {
  if (error.status == MOEFERRY_ERROR_VALUE || error.status == MOEFERRY_ERROR_PLUGIN) {
    moeferry_message ignored;
    guarded(&ignored, [&] { meeting.gather("", 1, std::vector<char>(size).data()); });
  }
  throw;
}

std::atomic<int64_t> groups_opened{0};

struct Header {
  int64_t count;
  moeferry_status status;
  char text[244];  // The call, or why this rank cannot make it.
};

}  // namespace
}  // namespace moeferry

using namespace moeferry;

moeferry_group::moeferry_group(const moeferry_group_options& options)
    : rank(options.rank), size(options.size), serial(++groups_opened), process(getpid()) {
  if (size < 1 || size > MOEFERRY_MAX_RANKS || rank < 0 || rank >= size) {
    fail(MOEFERRY_ERROR_VALUE, "rank ", rank, " of size ", size, " is impossible; size is from 1 to ",
         MOEFERRY_MAX_RANKS, ", and rank counts from 0");
  }
  if (!(options.timeout > 0))
    fail(MOEFERRY_ERROR_VALUE, "timeout must be more than 0 seconds, but is ", options.timeout);
  int transport = transport_index(options.transport);
  const std::string store = options.store ? options.store : "";
  if (transport == kAuto && store.empty() && size > 1 && launched_by_mpi()) transport = kMpi;
  if (transport != kMpi && store.empty() && size > 1) {
    if (transport != kAuto)
      plugin_named(kTransports[transport]);  // A missing package is the first thing to mend.
    fail(MOEFERRY_ERROR_VALUE,
         "the ranks have no store to meet in; set MOEFERRY_STORE to file:///a/shared/folder or "
         "grpc://host:port");
  }
  meeting_ = std::make_unique<Meeting>(options, transport == kMpi ? "" : store);
  if (transport != kMpi) transport = choose_or_linger(*meeting_, size, transport);

  const moeferry_plugin& plugin = plugin_named(kTransports[transport]);
  transport_name = plugin.name;
  transport_ = static_cast<const moeferry_transport*>(plugin.functions);
  void* link;
  call(transport_->open, &meeting_->peers(), &link);
  link_ = {link, transport_->close};
  barrier();
}

void moeferry_group::all_to_all(const std::vector<moeferry_span>& send,
                                const std::vector<moeferry_span>& receive) {
  call(transport_->all_to_all, link_.get(), send.data(), receive.data());
}

void moeferry_group::barrier() { call(transport_->barrier, link_.get()); }

void moeferry_group::leaving_on_failure(const std::function<void()>& work) try {
  work();
} catch (const std::exception& error) {
  // The ranks are out of step now. Leaving tells the others at once.
  failure_ = error.what();
  link_.reset();
  meeting_.reset();
  throw;
}

void moeferry_group::collective(const std::function<Proposal()>& propose,
                                const std::function<void(const std::vector<int64_t>&)>& work) {
  const std::unique_lock lock(busy_, std::try_to_lock);
  if (!lock) fail(MOEFERRY_ERROR_VALUE, "another thread is using this group; give each thread its own");
  if (getpid() != process)
    fail(MOEFERRY_ERROR_VALUE, "this group was opened before a fork; open one in this process");
  if (!link_) fail(MOEFERRY_ERROR_GROUP, "this group failed earlier, so open a new one: ", failure_);

  Proposal proposal;
  moeferry_message fault;
  const moeferry_status status = guarded(&fault, [&] { proposal = propose(); });
  proposal.counts.resize(size);
  std::vector<Header> ours(size);
  for (int peer = 0; peer < size; ++peer) {
    ours[peer] = {proposal.counts[peer], status, {}};
    copy(ours[peer].text, status == MOEFERRY_OK ? proposal.call : fault.text);
  }
  std::vector<Header> theirs = ours;
  leaving_on_failure([&] {
    meeting_->look_around();
    std::vector<moeferry_span> send(size), receive(size);
    for (int peer = 0; peer < size; ++peer) {
      if (peer == rank) continue;
      send[peer] = {reinterpret_cast<char*>(&ours[peer]), sizeof(Header)};
      receive[peer] = {reinterpret_cast<char*>(&theirs[peer]), sizeof(Header)};
    }
    all_to_all(send, receive);
  });

  if (status != MOEFERRY_OK) throw Error(status, fault.text);
  std::vector<int64_t> counts;
  for (int peer = 0; peer < size; ++peer) {
    if (theirs[peer].status != MOEFERRY_OK)
      fail(theirs[peer].status, "on rank ", peer, ": ", theirs[peer].text);
    counts.push_back(theirs[peer].count);
  }
  for (int peer = 1; peer < size; ++peer) {
    if (std::strcmp(theirs[peer].text, theirs[0].text) != 0) {
      fail(MOEFERRY_ERROR_VALUE, "the ranks disagree: rank 0 calls ", theirs[0].text, ", but rank ", peer,
           " calls ", theirs[peer].text, "; make the same call on all");
    }
  }
  leaving_on_failure([&] { work(counts); });
}
