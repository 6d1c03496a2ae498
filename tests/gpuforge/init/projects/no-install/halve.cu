#include <cuda_profiler_api.h>

__global__ void halve(float* values) { values[threadIdx.x] /= 2; }

int main() { return cudaProfilerStart(); }
