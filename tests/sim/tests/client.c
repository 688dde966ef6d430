// A C program that is linked against each runtime in turn, and that plays the other process in tests.
// usage: client [hold | import | nvml]
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) Check(condition, #condition)

static void Check(int holds, const char* condition) {
  if (holds) return;
  fprintf(stderr, "failed: %s\n", condition);
  exit(1);
}

static size_t FreeBytes(void) {
  size_t free_bytes = 0;
  size_t total = 0;
  CHECK(cudaMemGetInfo(&free_bytes, &total) == cudaSuccess);
  return free_bytes;
}

static void Allocate(void) {
  struct cudaDeviceProp properties;
  void* pointer = NULL;
  const size_t before = FreeBytes();
  CHECK(cudaGetDeviceProperties(&properties, 0) == cudaSuccess);
  CHECK(cudaMalloc(&pointer, properties.totalGlobalMem) == cudaErrorMemoryAllocation);
  CHECK(strcmp(cudaGetErrorString(cudaGetLastError()), "out of memory") == 0);
  CHECK(cudaMalloc(&pointer, 3 << 20) == cudaSuccess);
  CHECK(cudaMallocAsync(&pointer, 1, NULL) == cudaSuccess);
  CHECK(before - FreeBytes() == 36 << 20);
  CHECK(cudaDeviceReset() == cudaSuccess);
  CHECK(before - FreeBytes() == 32 << 20);
}

static void Hold(void) {
  void* pointer = NULL;
  CHECK(cudaMalloc(&pointer, 100 << 20) == cudaSuccess);
  printf("%d\n", getpid());
  fflush(stdout);
  sleep(60);
}

static void Import(void) {
  cudaIpcMemHandle_t handle;
  void* pointer = NULL;
  const size_t before = FreeBytes();
  CHECK(fread(&handle, sizeof handle, 1, stdin) == 1);
  CHECK(cudaIpcOpenMemHandle(&pointer, handle, cudaIpcMemLazyEnablePeerAccess) == cudaSuccess);
  CHECK(pointer && FreeBytes() == before);
  CHECK(cudaIpcCloseMemHandle(pointer) == cudaSuccess);
}

int main(int argc, char** argv) {
  if (argc < 2) {
    Allocate();
  } else if (strcmp(argv[1], "hold") == 0) {
    Hold();
  } else if (strcmp(argv[1], "import") == 0) {
    Import();
  } else {
    puts(dlopen("libnvidia-ml.so.1", RTLD_NOW) ? "found" : "missing");
  }
  return 0;
}
