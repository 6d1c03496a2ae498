// Failures are exceptions inside the library or a plugin, and a status with a message at its edge.
// Plugins do not link the library, so all of internal/ is inline. It is not installed.
#pragma once

#include <moeferry/plugin.h>

#include <cstdio>
#include <optional>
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

inline moeferry_status report(moeferry_message* message, moeferry_status status, const char* text) noexcept {
  std::snprintf(message->text, sizeof message->text, "%s", text);
  return status;
}

// Turns the exception being handled into a status and a message. `unknown`, if given, is the status of every
// exception that is not an Error.
inline moeferry_status report_exception(moeferry_message* message,
                                        std::optional<moeferry_status> unknown = {}) noexcept try {
  throw;
} catch (const Error& error) {
  return report(message, error.status, error.what());
} catch (const std::exception& error) {
  if (!unknown && dynamic_cast<const std::bad_alloc*>(&error))
    return report(message, MOEFERRY_ERROR_MEMORY, "the host is out of memory");
  return report(message, unknown.value_or(MOEFERRY_ERROR_PLUGIN), error.what());
} catch (...) {
  return report(message, unknown.value_or(MOEFERRY_ERROR_PLUGIN),
                "a plugin threw an exception of unknown type");
}

// The body of a function in a plugin's table.
template <moeferry_status... kUnknown, class Work>
moeferry_status guarded(moeferry_message* message, Work work) noexcept try {
  work();
  return MOEFERRY_OK;
} catch (...) {
  return report_exception(message, kUnknown...);
}

// Calls a function of a table, and throws its failure.
template <class Function, class... Args>
void call(Function function, const Args&... args) {
  moeferry_message message;
  message.text[0] = '\0';
  if (const moeferry_status status = function(args..., &message)) throw Error(status, message.text);
}

}  // namespace moeferry
