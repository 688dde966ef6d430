// Passes cuInit on to the next definition, or else to the driver.
#define _GNU_SOURCE
#include <dlfcn.h>

int cuInit(unsigned flags) {
  int (*next)(unsigned) = dlsym(RTLD_NEXT, "cuInit");
  if (next == 0) next = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit");
  return next(flags);
}
