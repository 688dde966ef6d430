// Holds a job to 256 MiB as HAMi does: it stands in for dlsym and the driver's functions, and reaches the driver
// through the C library's own dlsym.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

enum { kQuota = 256 << 20, kOutOfMemory = 2 };
static size_t used;

static void* libc_dlsym(void* library, const char* name) {
  void* (*look_up)(void*, const char*) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  return look_up(library, name);
}

static void* in_driver(const char* name) { return libc_dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }

int cuMemAlloc_v2(void** block, size_t bytes) {
  if (bytes > kQuota - used) return kOutOfMemory;
  used += bytes;
  return ((int (*)(void**, size_t))in_driver("cuMemAlloc_v2"))(block, bytes);
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  *free = kQuota - used;
  *total = kQuota;
  return 0;
}

void* dlsym(void* library, const char* name) {
  if (strcmp(name, "cuMemAlloc_v2") == 0) return cuMemAlloc_v2;
  if (strcmp(name, "cuMemGetInfo_v2") == 0) return cuMemGetInfo_v2;
  return libc_dlsym(library, name);
}
