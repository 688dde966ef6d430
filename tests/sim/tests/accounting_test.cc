// What each kind of memory costs. The Measured suite repeats, row by row, what an H100 80GB did with driver 580; the
// Documented suite follows cuda.h.
#include <unistd.h>

#include "tests/sim/tests/fixture.h"

namespace sim {
namespace {

using Measured = OnGpu;
using Documented = OnGpu;

CUmemAllocationProp At(CUmemLocationType location) {
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = location;
  return properties;
}

uint64_t PoolBytes(CUmemoryPool pool, CUmemPool_attribute attribute) {
  uint64_t bytes = 0;
  EXPECT_EQ(cuMemPoolGetAttribute(pool, attribute, &bytes), CUDA_SUCCESS);
  return bytes;
}

TEST_F(Measured, CapacityAndContext) {
  size_t free = 0;
  size_t total = 0;
  ASSERT_OK(cuMemGetInfo(&free, &total));
  EXPECT_EQ(total, kCapacity);
  EXPECT_EQ(total - free, kContextBytes);
}

TEST_F(Measured, SmallBlocksSharePages) {
  void* first = Malloc(1);
  EXPECT_EQ(AddressOf(Malloc(513)), AddressOf(first) + 512);
  EXPECT_EQ(AddressOf(Malloc(kMiB)), AddressOf(first) + 1536);
  EXPECT_EQ(Growth(), 2 * kMiB);
  Malloc(kMiB);
  EXPECT_EQ(Growth(), 4 * kMiB);
}

TEST_F(Measured, LargeBlocksRoundToPagesAndReuseAddresses) {
  void* block = Malloc(2 * kMiB + 1);
  EXPECT_EQ(Growth(), 4 * kMiB);
  CUdeviceptr base = 0;
  size_t bytes = 0;
  ASSERT_OK(cuMemGetAddressRange(&base, &bytes, AddressOf(block) + 99));
  EXPECT_EQ(base, AddressOf(block));
  EXPECT_EQ(bytes, 2 * kMiB + 1);
  ASSERT_OK(cudaFree(block));
  EXPECT_EQ(Malloc(kMiB + 1), block);
  EXPECT_EQ(Growth(), 2 * kMiB);
}

TEST_F(Measured, EmptyRefusedAndUnknown) {
  void* pointer = &pointer;
  ASSERT_OK(cudaMalloc(&pointer, 0));
  EXPECT_EQ(pointer, nullptr);
  for (const size_t bytes : {kCapacity, SIZE_MAX}) {
    pointer = &pointer;
    EXPECT_EQ(cudaMalloc(&pointer, bytes), 2);
    EXPECT_EQ(pointer, nullptr);
    EXPECT_EQ(cudaGetLastError(), 2);
    EXPECT_EQ(cudaGetLastError(), 0);
  }
  EXPECT_EQ(cudaFree(&pointer), 1);
}

TEST_F(Measured, TheDriverDoesNotFragment) {
  std::vector<void*> blocks;
  for (void* block = nullptr; cudaMalloc(&block, 256 * kMiB) == cudaSuccess;) blocks.push_back(block);
  for (size_t i = 0; i < blocks.size(); i += 2) ASSERT_OK(cudaFree(blocks[i]));
  EXPECT_NE(Malloc(kCapacity - Used() - 2 * kMiB), nullptr);
}

TEST_F(Measured, Pitch) {
  void* pointer = nullptr;
  size_t pitch = 0;
  ASSERT_OK(cudaMallocPitch(&pointer, &pitch, 1000, 4096));
  EXPECT_EQ(pitch, 1024);
  EXPECT_EQ(Growth(), 4 * kMiB);
}

TEST_F(Measured, PinnedMemoryTakesPageTables) {
  void* pointer = nullptr;
  ASSERT_OK(cudaMallocHost(&pointer, kGiB));
  EXPECT_EQ(Growth(), 2 * kMiB);
  ASSERT_OK(cudaFreeHost(pointer));
  EXPECT_EQ(Growth(), 0);
}

TEST_F(Measured, ManagedMemoryIsFreeUntilTouched) {
  void* pointer = nullptr;
  ASSERT_OK(cudaMallocManaged(&pointer, 64 * kMiB));
  EXPECT_EQ(Growth(), 0);
  ASSERT_OK(cudaMemset(pointer, 7, 16));
  EXPECT_EQ(Growth(), 128 * kMiB);
  EXPECT_EQ(*static_cast<char*>(pointer), 7);
  ASSERT_OK(cudaFree(pointer));
  EXPECT_EQ(Growth(), 0);
}

TEST_F(Measured, AsyncMemoryStaysUntilASynchronize) {
  void* pointer = nullptr;
  ASSERT_OK(cudaMallocAsync(&pointer, kMiB, nullptr));
  EXPECT_EQ(Growth(), 32 * kMiB);
  ASSERT_OK(cudaFreeAsync(pointer, nullptr));
  EXPECT_EQ(Growth(), 32 * kMiB);
  ASSERT_OK(cudaDeviceSynchronize());
  EXPECT_EQ(Growth(), 0);
}

TEST_F(Measured, GraphMemoryLastsFromLaunchToTrim) {
  cudaStream_t stream = nullptr;
  void* pointer = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  ASSERT_OK(cudaStreamCreate(&stream));
  ASSERT_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  ASSERT_OK(cudaMallocAsync(&pointer, 256 * kMiB, stream));
  EXPECT_EQ(Growth(), 0);
  ASSERT_OK(cudaFreeAsync(pointer, stream));
  ASSERT_OK(cudaStreamEndCapture(stream, &graph));
  ASSERT_OK(cudaGraphInstantiate(&executable, graph));
  EXPECT_EQ(Growth(), 0);
  ASSERT_OK(cudaGraphLaunch(executable, stream));
  ASSERT_OK(cudaGraphLaunch(executable, stream));
  ASSERT_OK(cudaGraphExecDestroy(executable));
  ASSERT_OK(cudaGraphDestroy(graph));
  EXPECT_EQ(Growth(), 256 * kMiB);
  ASSERT_OK(cudaDeviceGraphMemTrim(0));
  EXPECT_EQ(Growth(), 0);
}

TEST_F(Measured, VirtualMemoryLastsUntilReleasedAndUnmapped) {
  CUdeviceptr address = 0;
  CUmemGenericAllocationHandle handle = 0;
  const CUmemAllocationProp properties = At(CU_MEM_LOCATION_TYPE_DEVICE);
  ASSERT_OK(cuMemAddressReserve(&address, kGiB, 0, 0, 0));
  EXPECT_EQ(Growth(), 0);
  EXPECT_EQ(cuMemCreate(&handle, kMiB, &properties, 0), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cuMemCreate(&handle, 6 * kMiB, &properties, 0));
  ASSERT_OK(cuMemMap(address, 6 * kMiB, 0, handle, 0));
  ASSERT_OK(cuMemRelease(handle));
  EXPECT_EQ(Growth(), 6 * kMiB);
  ASSERT_OK(cuMemRetainAllocationHandle(&handle, reinterpret_cast<void*>(address + kMiB)));
  ASSERT_OK(cuMemUnmap(address, 6 * kMiB));
  EXPECT_EQ(Growth(), 6 * kMiB);
  ASSERT_OK(cuMemRelease(handle));
  EXPECT_EQ(Growth(), 0);
  ASSERT_OK(cuMemAddressFree(address, kGiB));
}

TEST_F(Measured, AKernelsStackTakesMemoryAtItsFirstLaunch) {
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  ASSERT_OK(cuModuleLoadData(&module, ".entry deep() { .local .align 16 .b8 __local_depot0[16384]; ret; }"));
  ASSERT_OK(cuModuleGetFunction(&kernel, module, "deep"));
  const size_t loaded = Growth();
  ASSERT_OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
  EXPECT_EQ(Growth() - loaded, 4'152'360'960);
  ASSERT_OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 1024));
  ASSERT_OK(cuModuleUnload(module));
  EXPECT_EQ(Growth(), 0);
}

TEST_F(Documented, APoolKeepsItsThresholdUntilTrimmed) {
  CUmemPoolProps properties = {};
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemoryPool pool = nullptr;
  CUmemoryPool owner = nullptr;
  CUdeviceptr address = 0;
  uint64_t threshold = 64 * kMiB;
  ASSERT_OK(cuMemPoolCreate(&pool, &properties));
  ASSERT_OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
  ASSERT_OK(cuMemAllocFromPoolAsync(&address, 100 * kMiB, pool, nullptr));
  ASSERT_OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, address));
  EXPECT_EQ(owner, pool);
  EXPECT_EQ(PoolBytes(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 100 * kMiB);
  EXPECT_EQ(PoolBytes(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 128 * kMiB);
  ASSERT_OK(cuMemFreeAsync(address, nullptr));
  ASSERT_OK(cuStreamSynchronize(nullptr));
  EXPECT_EQ(Growth(), 64 * kMiB);
  ASSERT_OK(cuMemPoolTrimTo(pool, 0));
  EXPECT_EQ(Growth(), 0);
}

TEST_F(Documented, AnAllocationNodeOutlivesItsLaunch) {
  cudaGraph_t graph = nullptr;
  cudaGraphNode_t node = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaGraphNodeParams parameters = {};
  parameters.type = cudaGraphNodeTypeMemAlloc;
  parameters.alloc.poolProps.location.type = cudaMemLocationTypeDevice;
  parameters.alloc.bytesize = 64 * kMiB;
  ASSERT_OK(cudaGraphCreate(&graph, 0));
  ASSERT_OK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &parameters));
  ASSERT_OK(cudaGraphInstantiate(&executable, graph));
  ASSERT_OK(cudaGraphUpload(executable, nullptr));
  EXPECT_EQ(Growth(), 64 * kMiB);
  ASSERT_OK(cudaGraphLaunch(executable, nullptr));
  EXPECT_EQ(cudaGraphLaunch(executable, nullptr), cudaErrorInvalidValue);
  ASSERT_OK(cudaDeviceGraphMemTrim(0));
  uint64_t reserved = 0;
  ASSERT_OK(cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrReservedMemCurrent, &reserved));
  EXPECT_EQ(reserved, 64 * kMiB);
  ASSERT_OK(cudaFree(parameters.alloc.dptr));
  ASSERT_OK(cudaDeviceGraphMemTrim(0));
  EXPECT_EQ(Growth(), 0);
}

TEST_F(Documented, OnlyDeferredArraysStateTheirRequirements) {
  const cudaChannelFormatDesc floats = cudaCreateChannelDesc(32, 0, 0, 0, cudaChannelFormatKindFloat);
  cudaArray_t array = nullptr;
  cudaMipmappedArray_t mipmapped = nullptr;
  CUDA_ARRAY_MEMORY_REQUIREMENTS requirements = {};
  ASSERT_OK(cudaMallocArray(&array, &floats, 1024, 1024));
  EXPECT_EQ(cuArrayGetMemoryRequirements(&requirements, reinterpret_cast<CUarray>(array), 0), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cudaMallocArray(&array, &floats, 1024, 1024, cudaArrayDeferredMapping));
  ASSERT_OK(cuArrayGetMemoryRequirements(&requirements, reinterpret_cast<CUarray>(array), 0));
  EXPECT_EQ(requirements.size, 4 * kMiB);
  EXPECT_EQ(Growth(), 4 * kMiB);
  ASSERT_OK(cudaMallocMipmappedArray(&mipmapped, &floats, {1024, 1024, 0}, 3));
  EXPECT_EQ(Growth(), 10 * kMiB);
  ASSERT_OK(cudaFreeMipmappedArray(mipmapped));
  EXPECT_EQ(Growth(), 4 * kMiB);
}

TEST_F(Documented, AContextTakesItsBlocksWithItButNotPoolsOrVirtualMemory) {
  CUcontext context = nullptr;
  CUdeviceptr async = 0;
  CUmemGenericAllocationHandle handle = 0;
  const CUmemAllocationProp properties = At(CU_MEM_LOCATION_TYPE_DEVICE);
  ASSERT_OK(cuCtxCreate(&context, nullptr, 0, 0));
  Malloc(100);
  Malloc(kGiB);
  ASSERT_OK(cuMemAllocAsync(&async, kMiB, nullptr));
  ASSERT_OK(cuMemCreate(&handle, 2 * kMiB, &properties, 0));
  EXPECT_EQ(Growth(), kContextBytes + kGiB + 36 * kMiB);
  ASSERT_OK(cuCtxDestroy(context));
  EXPECT_EQ(Growth(), 34 * kMiB);
  ASSERT_OK(cuMemRelease(handle));
  ASSERT_OK(cuMemFree(async));
  ASSERT_OK(cuCtxSynchronize());
  EXPECT_EQ(Growth(), 0);
}

TEST_F(Documented, AnImportCostsNothingAndKeepsItsOriginal) {
  CUmemGenericAllocationHandle original = 0;
  CUmemGenericAllocationHandle imported = 0;
  const CUmemAllocationProp properties = At(CU_MEM_LOCATION_TYPE_DEVICE);
  constexpr auto kType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  int fd = -1;
  ASSERT_OK(cuMemCreate(&original, 2 * kMiB, &properties, 0));
  ASSERT_OK(cuMemExportToShareableHandle(&fd, original, kType, 0));
  ASSERT_OK(cuMemImportFromShareableHandle(&imported, reinterpret_cast<void*>(intptr_t{fd}), kType));
  close(fd);
  ASSERT_OK(cuMemRelease(original));
  EXPECT_EQ(Growth(), 2 * kMiB);
  ASSERT_OK(cuMemRelease(imported));
  EXPECT_EQ(Growth(), 0);
}

TEST_F(Documented, ExternalMemoryCostsNothing) {
  cudaExternalMemoryHandleDesc source = {};
  cudaExternalMemoryBufferDesc buffer = {};
  source.size = buffer.size = kGiB;
  cudaExternalMemory_t memory = nullptr;
  void* pointer = nullptr;
  ASSERT_OK(cudaImportExternalMemory(&memory, &source));
  ASSERT_OK(cudaExternalMemoryGetMappedBuffer(&pointer, memory, &buffer));
  EXPECT_EQ(Growth(), 0);
  ASSERT_OK(cudaFree(pointer));
  ASSERT_OK(cudaDestroyExternalMemory(memory));
}

TEST_F(Documented, VirtualMemoryOnTheHostHoldsData) {
  CUdeviceptr address = 0;
  CUmemGenericAllocationHandle handle = 0;
  const CUmemAllocationProp properties = At(CU_MEM_LOCATION_TYPE_HOST_NUMA);
  ASSERT_OK(cuMemAddressReserve(&address, 2 * kMiB, 0, 0, 0));
  ASSERT_OK(cuMemCreate(&handle, 2 * kMiB, &properties, 0));
  ASSERT_OK(cuMemMap(address, 2 * kMiB, 0, handle, 0));
  ASSERT_OK(cuMemsetD8(address, 5, 1));
  EXPECT_EQ(*reinterpret_cast<char*>(address), 5);
  EXPECT_EQ(Growth(), 0);
  ASSERT_OK(cuMemRelease(handle));
  ASSERT_OK(cuMemUnmap(address, 2 * kMiB));
}

TEST_F(Documented, ARangeIsRegisteredOnce) {
  char range[64] = {};
  ASSERT_OK(cudaHostRegister(range + 8, 8, 0));
  EXPECT_EQ(cudaHostRegister(range, sizeof range, 0), cudaErrorHostMemoryAlreadyRegistered);
  ASSERT_OK(cudaHostUnregister(range + 8));
  EXPECT_EQ(cudaHostUnregister(range + 8), cudaErrorHostMemoryNotRegistered);
}

}  // namespace
}  // namespace sim
