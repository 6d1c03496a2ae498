#include <cuda_runtime.h>

__global__ void square(long* results) { results[blockIdx.x] = long{blockIdx.x} * blockIdx.x; }

// Fills `results` with the first `count` squares. Returns null, or CUDA's message.
extern "C" const char* squares(long* results, unsigned count) {
  long* on_gpu = nullptr;
  cudaError_t status = cudaMalloc(&on_gpu, count * sizeof(long));
  if (status == cudaSuccess && count > 0) {
    square<<<count, 1>>>(on_gpu);
    status = cudaGetLastError();
  }
  if (status == cudaSuccess)
    status = cudaMemcpy(results, on_gpu, count * sizeof(long), cudaMemcpyDeviceToHost);
  cudaFree(on_gpu);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
