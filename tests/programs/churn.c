// Allocates and frees on three threads until it is killed. The file named by its argument holds, for each thread, how
// many allocations and frees have returned.
#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/programs/check.h"

enum { kThreads = 3, kLive = 64, kBlockBytes = 512 };

struct Progress {
  volatile uint64_t allocated;
  volatile uint64_t freed;
};

static void* work(void* argument) {
  struct Progress* progress = argument;
  void* blocks[kLive] = {NULL};
  for (unsigned turn = 0;; turn = (turn + 1) % kLive) {
    if (blocks[turn] != NULL) {
      CHECK(cudaFree(blocks[turn]));
      ++progress->freed;
    }
    CHECK(cudaMalloc(&blocks[turn], kBlockBytes));
    ++progress->allocated;
  }
  return NULL;
}

int main(int argc, char** argv) {
  const int file = argc == 2 ? open(argv[1], O_RDWR | O_CREAT | O_TRUNC, 0600) : -1;
  const size_t bytes = kThreads * sizeof(struct Progress);
  CHECK(ftruncate(file, bytes));
  struct Progress* progress = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  CHECK(cudaFree(NULL));
  for (int index = 0; index < kThreads; ++index) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, progress + index));
  }
  EXPECT(1, write(STDOUT_FILENO, "\n", 1));
  sleep(60);
  _exit(1);
}
