#include <cuda_runtime.h>

#ifdef __AVX__
#error "This is compiled for the build machine."
#endif

int main() { return cudaDeviceSynchronize(); }
