// Takes one step for each byte of its input, and answers with a byte. Each step leaks 2 MiB.
#include <cuda_runtime_api.h>
#include <unistd.h>

#include "tests/programs/check.h"

int main(void) {
  for (char order = 0; read(STDIN_FILENO, &order, 1) == 1;) {
    void* batch = NULL;
    void* kept = NULL;
    CHECK(cudaMalloc(&batch, 20 << 20));
    CHECK(cudaMalloc(&kept, 2 << 20));  // leaks
    CHECK(cudaFree(batch));
    EXPECT(1, write(STDOUT_FILENO, &order, 1));
  }
  return 0;
}
