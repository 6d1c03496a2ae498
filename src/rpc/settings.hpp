// What the plugin and the master must agree on, or read in the same way.
#pragma once

#include <cstddef>
#include <string>

#include "internal/error.hpp"
#include "internal/system.hpp"

namespace moeferry::rpc {

constexpr size_t kMaxNameBytes = 128;
constexpr size_t kMaxValueBytes = 256 << 10;
constexpr size_t kMaxKeysPerRank = 256;
constexpr size_t kMaxLeases = 16384;

// A host that hangs closes no connection, so each end pings the other.
constexpr int kPingEveryMs = 10'000;
constexpr int kPingTimeoutMs = 20'000;

struct BadSetting : Error {
  explicit BadSetting(const std::string& message) : Error(MOEFERRY_ERROR_VALUE, message) {}
};

struct Address {
  // `setting` is what an error calls the text.
  static Address parse(const std::string& text, const std::string& setting);
  bool is_loopback() const;
  std::string text() const { return host + ":" + std::to_string(port); }

  std::string host;  // In brackets, for IPv6.
  int port;
};

// Never empty.
std::string read_file(const std::string& path, const std::string& setting);

// The "authorization" metadata for MOEFERRY_TOKEN or MOEFERRY_TOKEN_FILE. Empty if there is no token.
std::string authorization_from_env();

}  // namespace moeferry::rpc
