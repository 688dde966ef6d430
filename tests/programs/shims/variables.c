// Keeps the driver's functions in variables that have the functions' names, and loads each when it finds it unset.
#include <dlfcn.h>
#include <stddef.h>

int (*cuInit)(unsigned);
int (*cuDevicePrimaryCtxRetain)(void**, int);
int (*cuMemAlloc_v2)(void**, size_t);
static void* const kWanted[] = {&cuInit, &cuDevicePrimaryCtxRetain, &cuMemAlloc_v2};
static const char* const kNames[] = {"cuInit", "cuDevicePrimaryCtxRetain", "cuMemAlloc_v2"};
static void* driver;

__attribute__((constructor)) static void load(void) {
  driver = dlopen("libcuda.so.1", RTLD_NOW);
  for (volatile int index = 0; index < 3; ++index) {
    void** variable = kWanted[index];
    if (*variable == NULL) *variable = dlsym(driver, kNames[index]);
  }
}

int fill(void) {
  void* context = NULL;
  int (*set_context)(void*) = dlsym(driver, "cuCtxSetCurrent");
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || set_context(context)) return -1;
  int mebibytes = 0;
  for (void* block = NULL; cuMemAlloc_v2(&block, 64 << 20) == 0;) mebibytes += 64;
  return mebibytes;
}
