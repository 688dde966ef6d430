// A job and, with DRIVER, a driver that refuses it. Both are built against the oldest glibc that the wheel supports.
#include <gnu/libc-version.h>
#include <stdio.h>

int cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags);

#ifdef DRIVER
int cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) { return 2; }
#else
int main(void) {
  void* pointer = NULL;
  puts(gnu_get_libc_version());
  return cuMemHostAlloc(&pointer, 4096, 0) != 0;  // refused
}
#endif
