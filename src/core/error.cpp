#include "core/error.hpp"

#include <cstdio>

namespace moeferry {
namespace {

thread_local char last_error[MOEFERRY_MESSAGE_SIZE];

moeferry_status record(moeferry_status status, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

}  // namespace

moeferry_status report_exception() noexcept {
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

const char* moeferry_last_error() { return moeferry::last_error; }
