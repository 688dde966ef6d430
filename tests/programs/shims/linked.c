// An extension that links the driver. It returns how many MiB it got, in blocks of 64.
#include <cuda.h>

int fill(void) {
  CUcontext context = NULL;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return -1;
  int mebibytes = 0;
  for (CUdeviceptr block = 0; cuMemAlloc(&block, 64 << 20) == CUDA_SUCCESS;) mebibytes += 64;
  return mebibytes;
}
