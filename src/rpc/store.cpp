// The plugin: a moeferry_store whose other end is moeferry-master.
#include <grpcpp/grpcpp.h>
#include <moeferry/comm.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "forks.hpp"
#include "master.grpc.pb.h"
#include "settings.hpp"

namespace moeferry::rpc {
namespace {

constexpr std::chrono::milliseconds kPoll(MOEFERRY_POLL_MS);

// gRPC's own words can be long, and must leave room for the next step.
std::string cause(const grpc::Status& status) { return status.error_message().substr(0, 300); }

// One call to the master. gRPC's threads keep it up to date, so a rank that computes for long stays present.
class Lease final : grpc::ClientBidiReactor<Request, Update> {
 public:
  Lease(Master::Stub& master, const std::string& authorization, const moeferry_member& member)
      : present_(member.size), values_(member.size) {
    if (!authorization.empty()) context_.AddMetadata("authorization", authorization);
    Request::Join& join = *outbox_.emplace_back().mutable_join();
    join.set_job(member.job);
    join.set_rank(member.rank);
    join.set_size(member.size);
    master.async()->Lease(&context_, this);
    AddHold();  // For the writes that start outside a reaction.
    StartWrite(&outbox_.front());
    StartRead(&update_);
    StartCall();
  }

  ~Lease() override {
    context_.TryCancel();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return status_.has_value(); });
  }

  // Waits one poll at most.
  bool admitted() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kPoll, [&] { return admitted_ || status_; });
    return admitted_;
  }

  std::string peer() const { return context_.peer(); }

  std::optional<grpc::Status> ended() {
    const std::lock_guard lock(mutex_);
    return status_;
  }

  void set(const char* key, const char* value, int64_t bytes) {
    Request request;
    request.mutable_set()->set_key(key);
    request.mutable_set()->set_value(std::string(value, bytes));
    const std::lock_guard lock(mutex_);
    send(std::move(request));
  }

  // Whether all are found now.
  bool get(const char* key, char* values, int64_t bytes, uint8_t* found) {
    std::unique_lock lock(mutex_);
    if (wanted_ != key) {
      wanted_ = key;
      std::fill(values_.begin(), values_.end(), nullptr);
      Request request;
      request.mutable_get()->set_key(key);
      send(std::move(request));
    }
    const auto complete = [&] {
      for (size_t rank = 0; rank < values_.size(); ++rank) {
        if (!found[rank] && !values_[rank]) return false;
      }
      return true;
    };
    changed_.wait_for(lock, kPoll, [&] { return complete() || status_; });
    for (size_t rank = 0; rank < values_.size(); ++rank) {
      if (found[rank] || !values_[rank]) continue;
      if (int64_t(values_[rank]->size()) != bytes) {
        fail(MOEFERRY_ERROR_GROUP, "rank ", rank, " runs another moeferry; install one version on all");
      }
      values_[rank]->copy(values + rank * bytes, bytes);
      found[rank] = 1;
    }
    return complete();
  }

  void present(uint8_t* present) {
    const std::lock_guard lock(mutex_);
    std::copy(present_.begin(), present_.end(), present);
  }

 private:
  // gRPC takes one write at a time, so the rest queue behind it.
  void send(Request request) {
    if (!open_) return;
    outbox_.push_back(std::move(request));
    if (outbox_.size() == 1) StartWrite(&outbox_.front());
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    if (!ok) return;  // The read fails too, and ends the call.
    outbox_.pop_front();
    if (open_ && !outbox_.empty()) StartWrite(&outbox_.front());
  }

  void OnReadDone(bool ok) override {
    {
      const std::lock_guard lock(mutex_);
      open_ = ok;
      if (ok) take_update();
    }
    ok ? StartRead(&update_) : RemoveHold();
  }

  void take_update() {
    std::fill(present_.begin(), present_.end(), 0);
    auto at = present_.begin();
    for (int run = 0; run < update_.runs_size(); ++run) {
      at = std::fill_n(at, std::min<int64_t>(update_.runs(run), present_.end() - at), run % 2 == 0);
    }
    if (update_.key() == wanted_) {
      for (Update::Value& value : *update_.mutable_values()) {
        const auto data = std::make_shared<const std::string>(std::move(*value.mutable_data()));
        for (const uint32_t rank : value.ranks()) {
          if (rank < values_.size()) values_[rank] = data;
        }
      }
    }
    admitted_ = true;
    changed_.notify_all();
  }

  void OnDone(const grpc::Status& status) override {
    const std::lock_guard lock(mutex_);
    status_ = status;
    changed_.notify_all();
  }

  grpc::ClientContext context_;
  Update update_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Request> outbox_;
  std::vector<uint8_t> present_;
  std::optional<std::string> wanted_;
  std::vector<std::shared_ptr<const std::string>> values_;
  bool open_ = true, admitted_ = false;
  std::optional<grpc::Status> status_;
};

std::shared_ptr<grpc::Channel> channel_to(const Address& address) {
  grpc::ChannelArguments arguments;
  // A cluster's http_proxy is for the way out, and must not see the token.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Each lease has its own connection, and inherits no other's backoff.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Ranks may start first, and by default gRPC comes to wait two minutes between tries.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingEveryMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
  arguments.SetInt("grpc.http2.ping_timeout_ms", kPingTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  auto credentials = grpc::InsecureChannelCredentials();
  if (const std::string path = variable("MOEFERRY_TLS_CA"); !path.empty()) {
    const std::string roots = read_file(path, "MOEFERRY_TLS_CA");
    // gRPC would say only that it has no address to try.
    if (roots.find("CERTIFICATE-----") == roots.npos) {
      fail(MOEFERRY_ERROR_VALUE, "MOEFERRY_TLS_CA '", path,
           "' holds no PEM certificate; name the one that signed the master's");
    }
    credentials = grpc::SslCredentials({roots, "", ""});
  }
  return grpc::CreateCustomChannel("dns:///" + address.text(), credentials, arguments);
}

// gRPC reports these as UNAVAILABLE, like a master that has yet to start, but waiting will not mend them.
bool tls_is_at_fault(const grpc::Status& status) {
  for (const char* sign : {"certificate verify failed", "not in peer certificate", "wrong version number"}) {
    if (status.error_message().find(sign) != std::string::npos) return true;
  }
  return false;
}

class Store {
 public:
  Store(const std::string& address, const moeferry_member& member)
      : name_("the master at " + address),
        master_(Master::NewStub(channel_to(Address::parse(address, "the address in MOEFERRY_STORE")))) {
    const std::string authorization = authorization_from_env();
    const double start = seconds_now();
    std::string why = "no answer";
    for (;;) {
      if (!lease_) lease_ = std::make_unique<Lease>(*master_, authorization, member);
      if (lease_->admitted()) {
        keep_from_children(lease_->peer());
        return;
      }
      if (const auto status = lease_->ended()) {
        if (tls_is_at_fault(*status)) {
          fail(MOEFERRY_ERROR_GROUP, "TLS with ", name_, " failed (", cause(*status),
               "); check that it has a --tls-cert for this host name, signed by MOEFERRY_TLS_CA");
        }
        // A master with a crowd at its door cancels some calls.
        if (status->error_code() != grpc::UNAVAILABLE && status->error_code() != grpc::CANCELLED) check();
        why = cause(*status);
        lease_.reset();
        std::this_thread::sleep_for(kPoll);
      }
      if (member.interrupted()) fail(MOEFERRY_ERROR_INTERRUPTED, "interrupted while waiting for ", name_);
      if (seconds_now() - start >= member.timeout) {
        fail(MOEFERRY_ERROR_GROUP, "cannot reach ", name_, " within ", member.timeout, " s (", why,
             "); start moeferry-master there, and set MOEFERRY_TLS_CA if it serves TLS");
      }
    }
  }

  Lease& lease() { return *lease_; }

  // Fails once the lease has ended.
  void check() {
    const auto status = lease_->ended();
    if (!status) return;
    switch (status->error_code()) {
      case grpc::ALREADY_EXISTS:
      case grpc::INVALID_ARGUMENT:
      case grpc::RESOURCE_EXHAUSTED:
      case grpc::UNAUTHENTICATED:
        fail(MOEFERRY_ERROR_GROUP, name_, " refused this rank: ", cause(*status));
      case grpc::UNIMPLEMENTED:
        fail(MOEFERRY_ERROR_GROUP, name_, " is some other gRPC server; check the port in MOEFERRY_STORE");
      default:
        fail(MOEFERRY_ERROR_GROUP, "lost ", name_, " (", cause(*status),
             "); check that moeferry-master runs there, and open a new group");
    }
  }

  bool inherited_by_fork() const { return getpid() != process_; }

 private:
  const pid_t process_ = getpid();
  const std::string name_;
  const std::unique_ptr<Master::Stub> master_;
  std::unique_ptr<Lease> lease_;
};

Store& store(void* self) { return *static_cast<Store*>(self); }

const moeferry_store kStore = {
    [](const char* address, const moeferry_member* member, void** self, moeferry_message* message) {
      return guarded<MOEFERRY_ERROR_GROUP>(message, [&] { *self = new Store(address, *member); });
    },
    [](void* self, const char* key, const void* value, int64_t bytes, moeferry_message* message) {
      return guarded<MOEFERRY_ERROR_GROUP>(message, [&] {
        store(self).check();
        store(self).lease().set(key, static_cast<const char*>(value), bytes);
      });
    },
    [](void* self, const char* key, void* values, int64_t bytes, uint8_t* found, moeferry_message* message) {
      return guarded<MOEFERRY_ERROR_GROUP>(message, [&] {
        if (!store(self).lease().get(key, static_cast<char*>(values), bytes, found)) store(self).check();
      });
    },
    [](void* self, uint8_t* present, moeferry_message* message) {
      return guarded<MOEFERRY_ERROR_GROUP>(message, [&] {
        store(self).check();
        store(self).lease().present(present);
      });
    },
    [](void* self) {
      // A forked child has none of gRPC's threads to wait for, and the connection is its parent's.
      if (!store(self).inherited_by_fork()) delete &store(self);
    },
};

const moeferry_plugin kPlugin = {
    MOEFERRY_PLUGIN_ABI,
    "rpc",
    MOEFERRY_VERSION,
    MOEFERRY_BUILT_WITH,
    "",
    [](moeferry_message* message) {
      return report(message, MOEFERRY_OK, "any host that reaches moeferry-master");
    },
    &kStore,
};

}  // namespace
}  // namespace moeferry::rpc

const moeferry_plugin* moeferry_plugin_entry(void) { return &moeferry::rpc::kPlugin; }
