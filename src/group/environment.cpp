#include "group/environment.hpp"

#include <moeferry/group.h>

#include <cstdlib>
#include <locale>

#include "core/error.hpp"
#include "internal/system.hpp"

namespace moeferry {
namespace {

constexpr double kDefaultTimeout = 300;

// Unlike variable(), it gives a pointer that the caller of the C function can keep, or NULL.
const char* nonempty(const char* name) {
  const char* value = std::getenv(name);
  return value && *value ? value : nullptr;
}

template <class Number>
Number number(const char* name) {
  if (!nonempty(name)) fail(MOEFERRY_ERROR_VALUE, name, " is not set; set it beside the rank or the size");
  std::istringstream text(nonempty(name));
  text.imbue(std::locale::classic());
  Number value;
  if (!(text >> value) || !(text >> std::ws).eof()) {
    fail(MOEFERRY_ERROR_VALUE, name, " is '", nonempty(name), "'; set it to a number");
  }
  return value;
}

// The innermost launcher comes first: torchrun and mpirun are often started by Slurm.
constexpr const char* kLaunchers[][2] = {{"RANK", "WORLD_SIZE"},
                                         {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                         {"PMI_RANK", "PMI_SIZE"},
                                         {"SLURM_PROCID", "SLURM_NTASKS"}};

// Whether srun has started the ranks itself. Under mpirun or torchrun, they may be in several steps, or none.
bool ranks_are_one_step(const std::string& rank_variable) {
  if (!nonempty("SLURM_STEP_ID")) return false;
  if (rank_variable != "PMI_RANK") return rank_variable == "SLURM_PROCID";
  const char* tasks = nonempty("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : "SLURM_NTASKS";
  return variable(tasks) == variable("PMI_SIZE");  // As with --mpi=pmi2.
}

}  // namespace

bool launched_by_mpi() {
  return nonempty("OMPI_COMM_WORLD_SIZE") || nonempty("PMI_SIZE") || nonempty("PMIX_RANK");
}

}  // namespace moeferry

using namespace moeferry;

moeferry_status moeferry_group_options_from_env(moeferry_group_options* options) try {
  const double timeout = nonempty("MOEFERRY_TIMEOUT") ? number<double>("MOEFERRY_TIMEOUT") : kDefaultTimeout;
  const char* job = nonempty(nonempty("MOEFERRY_JOB") ? "MOEFERRY_JOB" : "SLURM_JOB_ID");
  for (const auto& [rank, size] : kLaunchers) {
    if (!nonempty(rank)) continue;
    static thread_local std::string step;  // Several steps of one Slurm job may run at once.
    if (job && !nonempty("MOEFERRY_JOB") && ranks_are_one_step(rank)) {
      job = (step = join(job, ".", nonempty("SLURM_STEP_ID"))).c_str();
    }
    required("options", options) = {number<int32_t>(rank),
                                    number<int32_t>(size),
                                    nullptr,
                                    nonempty("MOEFERRY_STORE"),
                                    job,
                                    timeout,
                                    nullptr};
    return MOEFERRY_OK;
  }
  fail(MOEFERRY_ERROR_VALUE,
       "this process has no rank; set RANK and WORLD_SIZE, or start it with torchrun, mpirun or srun");
} catch (...) {
  return report_exception();
}
