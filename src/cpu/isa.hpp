// Chooses the instruction set, once for the process.
#pragma once

#include "kernels.hpp"

#ifdef __x86_64__
#define MOEFERRY_ISA_NAMES "avx512 avx2 baseline"
#else
#define MOEFERRY_ISA_NAMES "baseline"
#endif

namespace moeferry::cpu {

struct Isa {
  const char* name;
  const Kernels* kernels;
};

// The widest that this processor has, or the one in MOEFERRY_CPU_ISA. Null, with a message, if that cannot
// run.
const Isa* chosen_isa(moeferry_message* message);

}  // namespace moeferry::cpu
