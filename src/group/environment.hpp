// What launchers tell a process.
#pragma once

namespace moeferry {

bool launched_by_mpi();

}  // namespace moeferry
