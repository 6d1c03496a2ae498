// MPI's error codes, as exceptions.
#pragma once

#include <moeferry/comm.h>
#include <mpi.h>

#include "internal/error.hpp"

namespace moeferry::mpi {

inline void expect_success(int code, const char* what) {
  if (code == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = "";
  int length;
  MPI_Error_string(code, text, &length);
  fail(MOEFERRY_ERROR_GROUP, "MPI cannot ", what, "; see the launcher's output for why (", text, ")");
}

}  // namespace moeferry::mpi
