#pragma once

#include <stdio.h>
#include <stdlib.h>

#define MIB ((size_t)1 << 20)

#define EXPECT(wanted, call) expect(wanted, (int)(call), #call)
#define CHECK(call) EXPECT(0, call)
// Tells the test that this line's block stays live to the end.
#define KEEP(bytes, call) (CHECK(call), printf("kept %d %zu\n", __LINE__, (size_t)(bytes)))

static inline void expect(int wanted, int result, const char* call) {
  if (result == wanted) return;
  fprintf(stderr, "%s returned %d, not %d\n", call, result, wanted);
  exit(3);
}
