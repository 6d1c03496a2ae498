/* A HIP runtime of version MAJOR with the GPUs that $GPUS lists. It counts launches, and runs nothing. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int launches;

int hipRuntimeGetVersion(int* version) { return *version = MAJOR * 10000000, 0; }

int hipGetDeviceCount(int* count) { return *count = 1 + !!strchr(getenv("GPUS"), ' '), 0; }

int hipGetDevicePropertiesR0600(char* properties, int device) {
  return sscanf(getenv("GPUS"), device ? "%*s %s" : "%s", properties + 1160) != 1;
}

int hipLaunchKernel(void) { return ++launches, 0; }

#define NOTHING(name) \
  long name(void) { return 0; }
NOTHING(hipGetDevice)
NOTHING(hipSetDevice)
NOTHING(hipGetErrorString)
NOTHING(hipHostMalloc)
NOTHING(hipHostFree)
NOTHING(hipMemcpyAsync)
NOTHING(hipMemcpy2DAsync)
NOTHING(hipStreamSynchronize)
NOTHING(__hipPopCallConfiguration)
NOTHING(__hipRegisterFatBinary)
NOTHING(__hipRegisterFunction)
NOTHING(__hipUnregisterFatBinary)
