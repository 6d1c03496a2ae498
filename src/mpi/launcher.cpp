#include "launcher.hpp"

#include "internal/system.hpp"

#define QUOTE(text) #text
#define TEXT(macro) QUOTE(macro)

namespace moeferry::mpi {
namespace {

struct Flavour {
  const char *name, *variant, *srun;
};
constexpr Flavour kOpenMpi{"Open MPI", "openmpi", "pmix"}, kMpich{"MPICH", "mpich", "pmi2"};

bool is_set(const char* name) { return !variable(name).empty(); }

// One launcher may run inside another, so a sign of our own outweighs a sign of the other.
#if defined(OPEN_MPI)
#define BUILT_WITH \
  "Open MPI " TEXT(OMPI_MAJOR_VERSION) "." TEXT(OMPI_MINOR_VERSION) "." TEXT(OMPI_RELEASE_VERSION)
constexpr Flavour kOwn = kOpenMpi, kOther = kMpich;
bool launcher_is_foreign() { return is_set("PMI_SIZE") && !is_set("PMIX_RANK"); }
#elif defined(MPICH_VERSION)
#define BUILT_WITH "MPICH " MPICH_VERSION
constexpr Flavour kOwn = kMpich, kOther = kOpenMpi;
bool launcher_is_foreign() { return is_set("OMPI_COMM_WORLD_SIZE") && !is_set("PMI_SIZE"); }
#else
#error "this MPI is unknown; build against Open MPI, MPICH or one that derives from them"
#endif

}  // namespace

const char kBuiltWith[] = BUILT_WITH;

void refuse_foreign_launcher() {
  if (!launcher_is_foreign()) return;
  fail(MOEFERRY_ERROR_PLUGIN, "moeferry-mpi is built for ", kOwn.name, ", but ", kOther.name,
       "'s launcher started this process; use this environment's mpiexec, or run `conda install ",
       "\"moeferry-mpi=*=mpi_", kOther.variant, "_*\"`");
}

void expect_world(const moeferry_member& member) {
  int rank, size;
  expect_success(MPI_Comm_rank(MPI_COMM_WORLD, &rank), "give the rank");
  expect_success(MPI_Comm_size(MPI_COMM_WORLD, &size), "give the size");
  if (rank == member.rank && size == member.size) return;
  fail(MOEFERRY_ERROR_VALUE, "this process is rank ", member.rank, " of ", member.size,
       " in the group, but rank ", rank, " of ", size, " to ", kOwn.name,
       "; start the job with this environment's `mpiexec -n ", member.size, "` or `srun --mpi=", kOwn.srun,
       "`, and unset RANK and WORLD_SIZE");
}

}  // namespace moeferry::mpi
