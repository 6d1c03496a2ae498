// The master's gRPC service.
#pragma once

#include <string>

#include "settings.hpp"

namespace moeferry::rpc {

struct ServerOptions {
  Address address;
  std::string authorization;     // Empty admits anyone.
  std::string certificate, key;  // PEM, or empty for no TLS.
  size_t max_bytes;
};

// Until SIGTERM or SIGINT. Call it before any other thread starts. Throws if it cannot listen.
void serve(const ServerOptions& options);

}  // namespace moeferry::rpc
