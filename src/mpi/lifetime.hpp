// MPI starts and ends once in a process, which may have many groups and other users of MPI.
#pragma once

#include "error.hpp"

namespace moeferry::mpi {

// Initialises MPI unless the program has, and in that case only, finalises it at exit.
void start(const moeferry_peers& peers);

// Has MPI_Finalize, whoever calls it, first call `function`.
void call_before_finalize(void (*function)());

bool is_finalized();

// From now on MPI_Finalize, which might wait for ever for the rank at fault, ends the job instead.
void note_failure();

[[noreturn]] void end_job(int status, const char* reason);

}  // namespace moeferry::mpi
