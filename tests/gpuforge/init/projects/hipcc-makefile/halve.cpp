#include <hip/hip_runtime.h>

// Only the CDNA cards have matrix cores.
__global__ void halve(float* values) {
  using Four = __attribute__((ext_vector_type(4))) float;
  *values = __builtin_amdgcn_mfma_f32_16x16x4f32(*values, 0.5f, Four{}, 0, 0, 0)[0];
}

int main() { halve<<<1, 64>>>(nullptr); }
