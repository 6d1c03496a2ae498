// Failures, as exceptions that plugin.cpp turns into a status and a message.
#pragma once

#include <moeferry/comm.h>
#include <mpi.h>

#include <sstream>
#include <stdexcept>

namespace moeferry::mpi {

struct Error : std::runtime_error {
  Error(moeferry_status status, const std::string& text) : runtime_error(text), status(status) {}
  moeferry_status status;
};

template <class... Parts>
[[noreturn]] void fail(moeferry_status status, const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  throw Error(status, text.str());
}

inline void expect_success(int code, const char* what) {
  if (code == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = "";
  int length;
  MPI_Error_string(code, text, &length);
  fail(MOEFERRY_ERROR_GROUP, "MPI cannot ", what, "; see the launcher's output for why (", text, ")");
}

}  // namespace moeferry::mpi
