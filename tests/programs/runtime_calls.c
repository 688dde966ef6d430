// Uses every family of the runtime's memory calls.
#include <cuda_runtime_api.h>

#include "tests/programs/check.h"

static void plain_memory(size_t too_much) {
  void *block = NULL, *empty = NULL, *pitched = NULL, *managed = NULL, *refused = NULL;
  size_t pitch = 0;
  struct cudaPitchedPtr volume;
  CHECK(cudaMalloc(&block, 5 * MIB));
  CHECK(cudaMalloc(&empty, 0));
  CHECK(cudaMallocPitch(&pitched, &pitch, 1000, 300));
  CHECK(cudaMalloc3D(&volume, (struct cudaExtent){1000, 20, 10}));
  CHECK(cudaMallocManaged(&managed, 3 * MIB, cudaMemAttachGlobal));
  EXPECT(cudaErrorMemoryAllocation, cudaMalloc(&refused, too_much));
  EXPECT(cudaErrorMemoryAllocation, cudaGetLastError());
  CHECK(cudaGetLastError());
  CHECK(cudaFree(block));
  CHECK(cudaFree(empty));
  CHECK(cudaFree(pitched));
  CHECK(cudaFree(volume.ptr));
  CHECK(cudaFree(managed));
}

static void host_memory(void) {
  void *first = NULL, *second = NULL, *own = aligned_alloc(4096, MIB);
  CHECK(cudaMallocHost(&first, 12345));
  CHECK(cudaHostAlloc(&second, 4 * MIB, cudaHostAllocMapped));
  CHECK(cudaHostRegister(own, MIB, cudaHostRegisterDefault));
  CHECK(cudaHostUnregister(own));
  CHECK(cudaFreeHost(first));
  CHECK(cudaFreeHost(second));
  free(own);
}

static void arrays(void) {
  const struct cudaChannelFormatDesc format = {32, 32, 0, 0, cudaChannelFormatKindFloat};
  const struct cudaExtent extent = {64, 32, 16};
  cudaArray_t flat = NULL, volume = NULL;
  cudaMipmappedArray_t mipmapped = NULL;
  CHECK(cudaMallocArray(&flat, &format, 512, 256, 0));
  CHECK(cudaMalloc3DArray(&volume, &format, extent, 0));
  CHECK(cudaMallocMipmappedArray(&mipmapped, &format, extent, 3, 0));
  CHECK(cudaFreeArray(flat));
  CHECK(cudaFreeArray(volume));
  CHECK(cudaFreeMipmappedArray(mipmapped));
}

static void stream_ordered(cudaStream_t stream) {
  const struct cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned,
                                              .location = {.type = cudaMemLocationTypeDevice, .id = 0}};
  cudaMemPool_t pool = NULL;
  void *first = NULL, *second = NULL;
  CHECK(cudaMallocAsync(&first, MIB, NULL));
  CHECK(cudaMemPoolCreate(&pool, &properties));
  CHECK(cudaMallocFromPoolAsync(&second, 40 * MIB, pool, stream));
  CHECK(cudaFreeAsync(first, NULL));
  CHECK(cudaFreeAsync(second, stream));
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemPoolDestroy(pool));
}

static void graphs(cudaStream_t stream) {
  cudaGraph_t graph = NULL;
  cudaGraphExec_t executable = NULL;
  void* pointer = NULL;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(cudaMallocAsync(&pointer, 64 * MIB, stream));
  CHECK(cudaFreeAsync(pointer, stream));
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  CHECK(cudaGraphLaunch(executable, stream));
  CHECK(cudaStreamSynchronize(stream));
  CHECK(cudaGraphExecDestroy(executable));
  CHECK(cudaDeviceGraphMemTrim(0));
}

int main(void) {
  size_t free_bytes = 0, total = 0;
  cudaStream_t stream = NULL;
  void* pointer = NULL;
  CHECK(cudaMemGetInfo(&free_bytes, &total));
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  plain_memory(total + MIB);
  host_memory();
  arrays();
  stream_ordered(stream);
  graphs(stream);

  CHECK(cudaMalloc(&pointer, 9 * MIB));
  CHECK(cudaMallocHost(&pointer, MIB));
  CHECK(cudaDeviceReset());
  KEEP(3 * MIB + 1, cudaMalloc(&pointer, 3 * MIB + 1));
  KEEP(5 * MIB, cudaMallocAsync(&pointer, 5 * MIB, NULL));
  return 0;
}
