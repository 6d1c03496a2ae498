#include "core/error.hpp"

#include <cstdio>

namespace moeferry {
namespace {

thread_local moeferry_message last_error;

}  // namespace

moeferry_status report_exception() noexcept { return report_exception(&last_error); }

moeferry_status report_exception(moeferry_message* message) noexcept {
  const auto record = [&](moeferry_status status, const char* text) {
    std::snprintf(message->text, sizeof message->text, "%s", text);
    return status;
  };
  try {
    throw;
  } catch (const Error& error) {
    return record(error.status, error.what());
  } catch (const std::bad_alloc&) {
    return record(MOEFERRY_ERROR_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return record(MOEFERRY_ERROR_PLUGIN, error.what());
  } catch (...) {
    return record(MOEFERRY_ERROR_PLUGIN, "a plugin threw an exception of unknown type");
  }
}

}  // namespace moeferry

const char* moeferry_last_error() { return moeferry::last_error.text; }
