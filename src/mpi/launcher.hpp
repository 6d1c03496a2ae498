// Which MPI this build is for, and whether its own launcher started the process.
#pragma once

#include "error.hpp"

namespace moeferry::mpi {

// "Open MPI 5.0.11"
extern const char kBuiltWith[];

// Reads only the environment. Under the other MPI's launcher, each process would be a job of one rank.
void refuse_foreign_launcher();

// Once MPI runs: its world must be the group.
void expect_world(const moeferry_member& member);

}  // namespace moeferry::mpi
