#include "isa.hpp"

#include <cstdio>
#include <string>
#include <vector>

#include "internal/system.hpp"

namespace moeferry::cpu {
namespace {

// Widest first.
std::vector<Isa> supported() {
  std::vector<Isa> isas;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c")) {
    if (__builtin_cpu_supports("avx512f")) isas.push_back({"avx512", &avx512});
    isas.push_back({"avx2", &avx2});
  }
#endif
  isas.push_back({"baseline", &baseline});
  return isas;
}

struct Choice {
  Isa isa{};
  moeferry_message error{};
};

Choice choose() {
  const std::string wanted = variable("MOEFERRY_CPU_ISA");
  std::string names;
  for (const Isa& isa : supported()) {
    if (wanted.empty() || wanted == isa.name) return {isa};
    names += std::string(" ") + isa.name;
  }
  Choice refusal;
  std::snprintf(refusal.error.text, sizeof refusal.error.text,
                "MOEFERRY_CPU_ISA is '%s', which this processor cannot run; unset it, or use one of:%s",
                wanted.c_str(), names.c_str());
  return refusal;
}

}  // namespace

const Isa* chosen_isa(moeferry_message* message) {
  static const Choice choice = choose();
  if (choice.isa.kernels) return &choice.isa;
  *message = choice.error;
  return nullptr;
}

}  // namespace moeferry::cpu
