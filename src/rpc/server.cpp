#include "server.hpp"

#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>

#include <csignal>
#include <iostream>
#include <mutex>
#include <optional>

#include "jobs.hpp"
#include "master.grpc.pb.h"

namespace moeferry::rpc {
namespace {

using Reactor = grpc::ServerBidiReactor<Request, Update>;

constexpr timespec kAnnounceEvery = {0, 20'000'000};

// The time depends on the length of `given` alone, so it tells nothing of how much was right.
bool same_secret(grpc::string_ref given, const std::string& secret) {
  volatile unsigned char difference = given.size() != secret.size();
  for (size_t i = 0; i < given.size(); ++i)
    difference = difference | (given.data()[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

grpc::Status status_of(const Refusal& refusal) {
  if (refusal.kind == Refusal::kTaken) return {grpc::ALREADY_EXISTS, refusal.what()};
  if (refusal.kind == Refusal::kOverLimit) return {grpc::RESOURCE_EXHAUSTED, refusal.what()};
  return {grpc::INVALID_ARGUMENT, refusal.what()};
}

grpc::Status stopped() { return {grpc::UNAVAILABLE, "it was told to stop"}; }

class Call;

struct State {
  explicit State(size_t max_bytes) : jobs(max_bytes) {}
  std::mutex mutex;  // For all of this, and for every Call.
  Jobs jobs;
  std::set<Call*> calls;
  bool stopping = false;
};

// One rank's lease. It has no thread: gRPC calls the On... functions from its pool, and the rest need the
// lock.
class Call final : public Reactor, public Jobs::Member {
 public:
  Call(State& state, const grpc::Status& admission) : state_(state) {
    if (admission.ok()) {
      state_.calls.insert(this);
      StartRead(&request_);
    } else {
      end(admission);
    }
  }

  void end(const grpc::Status& status) {
    if (ending_) return;
    ending_ = status;
    state_.jobs.leave(*this);
    if (!writing_) Finish(status);
  }

 private:
  void wake() override {
    if (writing_ || !state_.jobs.next_update(*this, update_)) return;
    writing_ = true;
    StartWrite(&update_);
  }

  void OnReadDone(bool ok) override {
    const std::lock_guard lock(state_.mutex);
    if (!ok || ending_) return end(grpc::Status::OK);
    try {
      state_.jobs.handle(*this, request_);
      request_ = Request();
      StartRead(&request_);
    } catch (const Refusal& refusal) {
      end(status_of(refusal));
    }
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(state_.mutex);
    writing_ = false;
    if (ending_) return Finish(*ending_);
    ok ? wake() : end(grpc::Status::CANCELLED);
  }

  void OnCancel() override {
    const std::lock_guard lock(state_.mutex);
    end(grpc::Status::CANCELLED);
  }

  void OnDone() override {
    {
      const std::lock_guard lock(state_.mutex);
      state_.calls.erase(this);
    }
    delete this;
  }

  State& state_;
  Request request_;
  Update update_;
  bool writing_ = false;
  std::optional<grpc::Status> ending_;
};

class Service final : public Master::CallbackService {
 public:
  explicit Service(const ServerOptions& options)
      : authorization_(options.authorization), state_(options.max_bytes) {}

  Reactor* Lease(grpc::CallbackServerContext* context) override {
    const std::lock_guard lock(state_.mutex);
    return new Call(state_, admit(*context));
  }

  void announce() {
    const std::lock_guard lock(state_.mutex);
    state_.jobs.announce();
  }

  void stop() {
    const std::lock_guard lock(state_.mutex);
    state_.stopping = true;
    for (Call* call : state_.calls) call->end(stopped());
  }

 private:
  grpc::Status admit(const grpc::CallbackServerContext& context) const {
    const auto& metadata = context.client_metadata();
    const auto given = metadata.find("authorization");
    if (!authorization_.empty() && (given == metadata.end() || !same_secret(given->second, authorization_))) {
      return {grpc::UNAUTHENTICATED,
              "the token is missing or wrong; set MOEFERRY_TOKEN or MOEFERRY_TOKEN_FILE to the master's"};
    }
    if (state_.calls.size() >= kMaxLeases) {
      return {grpc::RESOURCE_EXHAUSTED,
              "it has its limit of " + std::to_string(kMaxLeases) + " ranks; start another master"};
    }
    return state_.stopping ? stopped() : grpc::Status::OK;
  }

  const std::string authorization_;
  State state_;
};

std::shared_ptr<grpc::ServerCredentials> credentials(const ServerOptions& options) {
  if (options.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs.push_back({options.key, options.certificate});
  return grpc::SslServerCredentials(tls);
}

void configure(grpc::ServerBuilder& builder) {
  // Or a second master would share the port, and each would get some of a job's ranks.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingEveryMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms", kPingTimeoutMs);
  // A lease is silent for most of its life, and by default gRPC takes pings on a silent call for abuse.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, kPingEveryMs / 2);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 16);
  builder.SetMaxReceiveMessageSize(2 * kMaxValueBytes);
}

}  // namespace

void serve(const ServerOptions& options) {
  // gRPC's threads inherit the mask, which leaves these signals to the loop below.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  Service service(options);
  Address bound = options.address;
  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  configure(builder);
  builder.AddListeningPort(options.address.text(), credentials(options), &bound.port);
  builder.RegisterService(&service);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) {
    throw std::runtime_error(
        "cannot listen on " + options.address.text() +
        "; if the port is in use or the address is not this host's, give --listen another" +
        (options.certificate.empty() ? "" : ", and check that --tls-cert and --tls-key are a PEM pair"));
  }
  server->GetHealthCheckService()->SetServingStatus(Master::service_full_name(), true);
  std::cout << "listening on " << bound.text() << std::endl;

  while (sigtimedwait(&signals, nullptr, &kAnnounceEvery) < 0) service.announce();

  server->GetHealthCheckService()->Shutdown();
  service.stop();
  server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
}

}  // namespace moeferry::rpc
