// Uses every family of the driver's memory calls. usage: driver_calls link|dlsym|lookup|bypass
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "tests/programs/check.h"

#define TEXT(name) #name
#ifdef LINKED
#define CU(name) name
#else
#define CU(name) ((__typeof__(&(name)))find(#name, TEXT(name)))
#endif

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define STREAM_FLAG CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
#else
#define STREAM_FLAG CU_GET_PROC_ADDRESS_LEGACY_STREAM
#endif

// A driver refuses any version above its own, and 580's is 13.0.
enum { kAskedVersion = CUDA_VERSION >= 13000 ? 13000 : CUDA_VERSION };

static const char* way_in;

__attribute__((unused)) static void* find(const char* base_name, const char* symbol) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (strcmp(way_in, "dlsym") == 0) return dlsym(driver, symbol);
  if (strcmp(way_in, "bypass") == 0) {
    void* (*libc_dlsym)(void*, const char*) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    return strcmp(symbol, "cuInit") == 0 ? dlsym(driver, symbol) : libc_dlsym(driver, symbol);
  }
  // The headers' cuCtxCreate is older than the newest form that their version has.
  const int version = strcmp(symbol, "cuCtxCreate_v2") == 0 ? 3020 : kAskedVersion;
  void* function = NULL;
  void* status = NULL;
  int (*get)(const char*, void**, int, cuuint64_t, void*) =
      dlsym(driver, CUDA_VERSION >= 12000 ? "cuGetProcAddress_v2" : "cuGetProcAddress");
  CHECK(get("cuGetProcAddress", (void**)&get, kAskedVersion, STREAM_FLAG, &status));
  CHECK(get(base_name, &function, version, STREAM_FLAG, &status));
  return function;
}

static const CUmemAllocationProp kOnDevice = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                              .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0}};

static void plain_memory(size_t too_much) {
  CUdeviceptr small = 0, large = 0, pitched = 0, managed = 0, refused = 0;
  size_t pitch = 0;
  CHECK(CU(cuMemAlloc)(&small, 1000));
  CHECK(CU(cuMemAlloc)(&large, 5 * MIB));
  CHECK(CU(cuMemAllocPitch)(&pitched, &pitch, 1000, 300, 4));
  CHECK(CU(cuMemAllocManaged)(&managed, 3 * MIB, CU_MEM_ATTACH_GLOBAL));
  EXPECT(CUDA_ERROR_OUT_OF_MEMORY, CU(cuMemAlloc)(&refused, too_much));
  EXPECT(CUDA_ERROR_INVALID_VALUE, CU(cuMemFree)(large + 512));
  CHECK(CU(cuMemFree)(large));
  CHECK(CU(cuMemFree)(small));
  CHECK(CU(cuMemFree)(pitched));
  CHECK(CU(cuMemFree)(managed));
}

static void host_memory(void) {
  void *first = NULL, *second = NULL, *own = aligned_alloc(4096, MIB);
  CHECK(CU(cuMemAllocHost)(&first, 12345));
  CHECK(CU(cuMemHostAlloc)(&second, 4 * MIB, CU_MEMHOSTALLOC_PORTABLE));
  CHECK(CU(cuMemHostRegister)(own, MIB, 0));
  CHECK(CU(cuMemHostUnregister)(own));
  CHECK(CU(cuMemFreeHost)(first));
  CHECK(CU(cuMemFreeHost)(second));
  free(own);
}

static void arrays(void) {
  const CUDA_ARRAY_DESCRIPTOR flat = {.Width = 512, .Height = 256, .Format = CU_AD_FORMAT_FLOAT, .NumChannels = 2};
  const CUDA_ARRAY3D_DESCRIPTOR cube = {
      .Width = 64, .Height = 32, .Depth = 16, .Format = CU_AD_FORMAT_HALF, .NumChannels = 4};
  CUarray first = NULL, second = NULL;
  CUmipmappedArray mipmapped = NULL;
  CHECK(CU(cuArrayCreate)(&first, &flat));
  CHECK(CU(cuArray3DCreate)(&second, &cube));
  CHECK(CU(cuMipmappedArrayCreate)(&mipmapped, &cube, 3));
  CHECK(CU(cuArrayDestroy)(first));
  CHECK(CU(cuMipmappedArrayDestroy)(mipmapped));
  CHECK(CU(cuArrayDestroy)(second));
}

static void stream_ordered(CUstream stream, size_t too_much) {
  const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = kOnDevice.location};
  CUmemoryPool pool = NULL;
  CUdeviceptr first = 0, second = 0, refused = 0;
  CHECK(CU(cuMemAllocAsync)(&first, MIB, NULL));
  CHECK(CU(cuMemPoolCreate)(&pool, &properties));
  CHECK(CU(cuMemAllocFromPoolAsync)(&second, 40 * MIB, pool, stream));
  EXPECT(CUDA_ERROR_OUT_OF_MEMORY, CU(cuMemAllocAsync)(&refused, too_much, stream));
  CHECK(CU(cuMemFreeAsync)(second, stream));
  CHECK(CU(cuMemFree)(first));
  CHECK(CU(cuStreamSynchronize)(stream));
  CHECK(CU(cuMemPoolTrimTo)(pool, 0));
  CHECK(CU(cuMemPoolDestroy)(pool));
}

// The memory goes only when every reference and every mapping has.
static void virtual_memory(size_t too_much) {
  CUmemGenericAllocationHandle first = 0, second = 0, retained = 0, refused = 0;
  CUdeviceptr range = 0, marker = 0;
  CHECK(CU(cuMemAddressReserve)(&range, 8 * MIB, 0, 0, 0));
  CHECK(CU(cuMemCreate)(&first, 2 * MIB, &kOnDevice, 0));
  CHECK(CU(cuMemCreate)(&second, 4 * MIB, &kOnDevice, 0));
  EXPECT(CUDA_ERROR_OUT_OF_MEMORY, CU(cuMemCreate)(&refused, too_much, &kOnDevice, 0));
  CHECK(CU(cuMemMap)(range, 2 * MIB, 0, first, 0));
  CHECK(CU(cuMemMap)(range + 2 * MIB, 4 * MIB, 0, second, 0));
  CHECK(CU(cuMemRetainAllocationHandle)(&retained, (void*)range));
  CHECK(CU(cuMemRelease)(first));
  CHECK(CU(cuMemRelease)(second));
  CHECK(CU(cuMemAlloc)(&marker, 111));
  CHECK(CU(cuMemUnmap)(range, 6 * MIB));
  CHECK(CU(cuMemFree)(marker));
  CHECK(CU(cuMemRelease)(retained));
  CHECK(CU(cuMemAddressFree)(range, 8 * MIB));
}

static void graphs(CUstream stream) {
  CUgraph captured = NULL, built = NULL;
  CUgraphExec executable = NULL;
  CUgraphNode allocation = NULL, release = NULL;
  CUdeviceptr pointer = 0;
  CHECK(CU(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(CU(cuMemAllocAsync)(&pointer, 64 * MIB, stream));
  CHECK(CU(cuMemFreeAsync)(pointer, stream));
  CHECK(CU(cuStreamEndCapture)(stream, &captured));
  CHECK(CU(cuGraphInstantiateWithFlags)(&executable, captured, 0));
  CHECK(CU(cuGraphLaunch)(executable, stream));
  CHECK(CU(cuGraphLaunch)(executable, stream));
  CHECK(CU(cuStreamSynchronize)(stream));
  CHECK(CU(cuGraphExecDestroy)(executable));
  CHECK(CU(cuDeviceGraphMemTrim)(0));

  CUDA_MEM_ALLOC_NODE_PARAMS node = {
      .poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = kOnDevice.location}, .bytesize = 96 * MIB};
  CHECK(CU(cuGraphCreate)(&built, 0));
  CHECK(CU(cuGraphAddMemAllocNode)(&allocation, built, NULL, 0, &node));
  CHECK(CU(cuGraphAddMemFreeNode)(&release, built, &allocation, 1, node.dptr));
  CHECK(CU(cuGraphInstantiateWithFlags)(&executable, built, 0));
  CHECK(CU(cuGraphUpload)(executable, stream));
  CHECK(CU(cuStreamSynchronize)(stream));
  CHECK(CU(cuGraphExecDestroy)(executable));
  CHECK(CU(cuDeviceGraphMemTrim)(0));
}

static void fill_context(void) {
  const CUDA_ARRAY_DESCRIPTOR flat = {.Width = 64, .Height = 64, .Format = CU_AD_FORMAT_FLOAT, .NumChannels = 1};
  CUdeviceptr pointer = 0;
  CUarray array = NULL;
  void* host = NULL;
  CHECK(CU(cuMemAlloc)(&pointer, 7 * MIB));
  CHECK(CU(cuMemAllocHost)(&host, MIB));
  CHECK(CU(cuArrayCreate)(&array, &flat));
}

static void second_context(void) {
  CUcontext context = NULL;
#if CUDA_VERSION >= 13000
  CHECK(CU(cuCtxCreate)(&context, NULL, 0, 0));
#else
  CHECK(CU(cuCtxCreate)(&context, 0, 0));
#endif
  fill_context();
  CHECK(CU(cuCtxDestroy)(context));
}

static void enter_primary_context(void) {
  CUcontext context = NULL;
  CHECK(CU(cuDevicePrimaryCtxRetain)(&context, 0));
  CHECK(CU(cuCtxSetCurrent)(context));
}

static void leave_blocks(void) {
  CUdeviceptr pointer = 0;
  CUmemGenericAllocationHandle handle = 0;
  KEEP(3 * MIB + 1, CU(cuMemAlloc)(&pointer, 3 * MIB + 1));
  KEEP(700, CU(cuMemAlloc)(&pointer, 700));
  KEEP(5 * MIB, CU(cuMemAllocAsync)(&pointer, 5 * MIB, NULL));
  KEEP(6 * MIB, CU(cuMemCreate)(&handle, 6 * MIB, &kOnDevice, 0));
}

int main(int argc, char** argv) {
  way_in = argc > 1 ? argv[1] : "link";
  size_t total = 0;
  CUstream stream = NULL;
  CHECK(CU(cuInit)(0));
  CHECK(CU(cuDeviceTotalMem)(&total, 0));
  const size_t too_much = (total / (64 * MIB) + 1) * 64 * MIB;
  enter_primary_context();
  CHECK(CU(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
  plain_memory(too_much);
  host_memory();
  arrays();
  stream_ordered(stream, too_much);
  virtual_memory(too_much);
  graphs(stream);

  // Only the last release ends a primary context, and another context's end leaves it alone.
  fill_context();
  second_context();
  enter_primary_context();
  CHECK(CU(cuDevicePrimaryCtxRelease)(0));
  plain_memory(too_much);
  CHECK(CU(cuDevicePrimaryCtxRelease)(0));
  enter_primary_context();
  fill_context();
  CHECK(CU(cuDevicePrimaryCtxReset)(0));
  enter_primary_context();
  leave_blocks();
  return 0;
}
