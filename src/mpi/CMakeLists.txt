# Only the C interface is used.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3.0 REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)

moeferry_add_plugin(mpi channel.cpp launcher.cpp lifetime.cpp plugin.cpp)
target_link_libraries(moeferry_mpi PRIVATE MPI::MPI_CXX Threads::Threads)
