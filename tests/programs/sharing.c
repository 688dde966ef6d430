// Shares memory with a second copy of itself, in each way that CUDA offers.
#define _GNU_SOURCE
#include <cuda.h>
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/check.h"

static const CUmemLocation kDevice = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0};

struct Shared {
  CUipcMemHandle block;
  CUmemPoolPtrExportData pooled;
  int handle_descriptor;
  int pool_descriptor;
};

static void start_cuda(void) {
  CUcontext context = NULL;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxSetCurrent(context));
}

static void import_all(const struct Shared* shared) {
  CUdeviceptr block = 0, again = 0, range = 0, pooled = 0;
  CUmemGenericAllocationHandle handle = 0;
  CUmemoryPool pool = NULL;
  CHECK(cuIpcOpenMemHandle(&block, shared->block, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  CHECK(cuIpcOpenMemHandle(&again, shared->block, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  CHECK(cuIpcCloseMemHandle(again));

  CHECK(cuMemImportFromShareableHandle(&handle, (void*)(long)shared->handle_descriptor,
                                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
  CHECK(cuMemAddressReserve(&range, 4 * MIB, 0, 0, 0));
  CHECK(cuMemMap(range, 4 * MIB, 0, handle, 0));
  CHECK(cuMemRelease(handle));

  CHECK(cuMemPoolImportFromShareableHandle(&pool, (void*)(long)shared->pool_descriptor,
                                           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
  CHECK(cuMemPoolImportPointer(&pooled, pool, (CUmemPoolPtrExportData*)&shared->pooled));

  CHECK(cuMemFree(pooled));
  CHECK(cuMemUnmap(range, 4 * MIB));
  CHECK(cuIpcCloseMemHandle(block));
}

static void import_from_graphics(void) {
  const CUDA_EXTERNAL_MEMORY_HANDLE_DESC source = {.type = CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD, .size = 8 * MIB};
  const CUDA_EXTERNAL_MEMORY_BUFFER_DESC part = {.size = 2 * MIB};
  const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC image = {
      .arrayDesc = {.Width = 64, .Height = 64, .Format = CU_AD_FORMAT_FLOAT, .NumChannels = 1}, .numLevels = 2};
  CUexternalMemory memory = NULL;
  CUdeviceptr buffer = 0;
  CUmipmappedArray array = NULL;
  CHECK(cuImportExternalMemory(&memory, &source));
  CHECK(cuExternalMemoryGetMappedBuffer(&buffer, memory, &part));
  CHECK(cuExternalMemoryGetMappedMipmappedArray(&array, memory, &image));
  CHECK(cuMipmappedArrayDestroy(array));
  CHECK(cuMemFree(buffer));
  CHECK(cuDestroyExternalMemory(memory));
}

static void export_all(struct Shared* shared) {
  const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                          .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                          .location = kDevice};
  const CUmemPoolProps pool_properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                          .handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                          .location = kDevice};
  CUdeviceptr block = 0, pooled = 0;
  CUmemGenericAllocationHandle handle = 0;
  CUmemoryPool pool = NULL;
  CHECK(cuMemAlloc(&block, 6 * MIB));
  CHECK(cuIpcGetMemHandle(&shared->block, block));
  CHECK(cuMemCreate(&handle, 4 * MIB, &properties, 0));
  CHECK(cuMemExportToShareableHandle(&shared->handle_descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
  CHECK(cuMemPoolCreate(&pool, &pool_properties));
  CHECK(cuMemAllocFromPoolAsync(&pooled, 8 * MIB, pool, NULL));
  CHECK(cuMemPoolExportToShareableHandle(&shared->pool_descriptor, pool, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
  CHECK(cuMemPoolExportPointer(&shared->pooled, pooled));
  CHECK(cuCtxSynchronize());
  CHECK(fcntl(shared->handle_descriptor, F_SETFD, 0));
  CHECK(fcntl(shared->pool_descriptor, F_SETFD, 0));
}

int main(int argc, char** argv) {
  struct Shared shared;
  start_cuda();
  if (argc > 1) {
    EXPECT(sizeof shared, read(STDIN_FILENO, &shared, sizeof shared));
    import_all(&shared);
    import_from_graphics();
    return 0;
  }
  int channel[2];
  int status = 0;
  export_all(&shared);
  CHECK(pipe(channel));
  EXPECT(sizeof shared, write(channel[1], &shared, sizeof shared));
  if (fork() == 0) {
    dup2(channel[0], STDIN_FILENO);
    execl(argv[0], argv[0], "import", NULL);
    _exit(4);
  }
  wait(&status);
  return status == 0 ? 0 : 5;
}
