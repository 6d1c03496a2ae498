#include <hip/hip_runtime.h>

__global__ void halve(float* values) { values[threadIdx.x] /= 2; }
