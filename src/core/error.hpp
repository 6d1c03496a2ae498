// Failures are exceptions inside the library, and a status with a message at its edge.
#pragma once

#include <moeferry/moeferry.h>

#include <sstream>
#include <stdexcept>

namespace moeferry {

struct Error : std::runtime_error {
  Error(moeferry_status status, const std::string& message) : std::runtime_error(message), status(status) {}
  moeferry_status status;
};

template <class... Parts>
[[noreturn, gnu::cold]] void fail(moeferry_status status, const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(status, message.str());
}

template <class T>
T& required(const char* name, T* pointer) {
  if (!pointer) fail(MOEFERRY_ERROR_VALUE, name, " must not be NULL");
  return *pointer;
}

// Turns the exception being handled into a status and this thread's last error.
moeferry_status report_exception() noexcept;

}  // namespace moeferry
