#include <hip/hip_runtime.h>

__global__ void halve(float* values) { values[threadIdx.x] /= 2; }

void launch(float* values) { halve<<<1, 64>>>(values); }
