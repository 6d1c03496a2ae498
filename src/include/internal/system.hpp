// The clock and the environment.
#pragma once

#include <chrono>
#include <cstdlib>
#include <string>

namespace moeferry {

inline double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Empty if it is not set.
inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

}  // namespace moeferry
