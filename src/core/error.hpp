// Failures are exceptions inside the library, and a status with a message at its edge.
#pragma once

#include <moeferry/plugin.h>

#include <sstream>
#include <stdexcept>

namespace moeferry {

struct Error : std::runtime_error {
  Error(moeferry_status status, const std::string& message) : std::runtime_error(message), status(status) {}
  moeferry_status status;
};

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn, gnu::cold]] void fail(moeferry_status status, const Parts&... parts) {
  throw Error(status, join(parts...));
}

template <class T>
T& required(const char* name, T* pointer) {
  if (!pointer) fail(MOEFERRY_ERROR_VALUE, name, " must not be NULL");
  return *pointer;
}

// Turns the exception being handled into a status and this thread's last error.
moeferry_status report_exception() noexcept;

// The same, for a function in a plugin's table.
moeferry_status report_exception(moeferry_message* message) noexcept;

template <class Work>
moeferry_status guarded(moeferry_message* message, Work work) noexcept try {
  work();
  return MOEFERRY_OK;
} catch (...) {
  return report_exception(message);
}

// Calls a function of a plugin's table, and throws its failure.
template <class Function, class... Args>
void call(Function function, const Args&... args) {
  moeferry_message message;
  message.text[0] = '\0';
  if (const moeferry_status status = function(args..., &message)) throw Error(status, message.text);
}

}  // namespace moeferry
