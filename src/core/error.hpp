// What the library's C functions add to internal/error.hpp.
#pragma once

#include "internal/error.hpp"

namespace moeferry {

template <class T>
T& required(const char* name, T* pointer) {
  if (!pointer) fail(MOEFERRY_ERROR_VALUE, name, " must not be NULL");
  return *pointer;
}

// Turns the exception being handled into a status and this thread's last error.
moeferry_status report_exception() noexcept;

}  // namespace moeferry
