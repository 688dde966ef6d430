// Small jobs with a known end. usage: scenarios NAME
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/check.h"

static void* block;

static size_t share_of_card(size_t percent) {
  size_t free_bytes = 0, total = 0;
  CHECK(cudaMemGetInfo(&free_bytes, &total));
  return total / 100 * percent;
}

static inline __attribute__((always_inline)) cudaError_t grow(size_t bytes) {
  return cudaMalloc(&block, bytes);  // grows
}

static int fill(void) {
  const size_t bytes = share_of_card(10);
  while (grow(bytes) == cudaSuccess) {  // fills
  }
  return 1;
}

static int oversized(void) { return cudaMalloc(&block, share_of_card(150)) != cudaSuccess; }

static int pinned(void) {
  while (cudaMallocHost(&block, 16 * MIB) == cudaSuccess) {  // pins
  }
  return 1;
}

// Takes most of the card, runs another scenario beside itself, and ends as that one did.
static int crowd(const char* program, const char* scenario, size_t left_percent) {
  size_t free_bytes = 0, total = 0;
  int status = 0;
  CHECK(cudaMemGetInfo(&free_bytes, &total));
  CHECK(cudaMalloc(&block, (free_bytes - total / 100 * left_percent - 16 * MIB) / (2 * MIB) * (2 * MIB)));
  if (fork() == 0) {
    execl(program, program, scenario, NULL);
    _exit(4);
  }
  wait(&status);
  return WEXITSTATUS(status);
}

static int no_room_for_context(void) { return cudaFree(NULL) != cudaSuccess; }

static int big_stacks(void) {
  CHECK(cudaDeviceSetLimit(cudaLimitStackSize, 16 << 10));
  return fill();
}

static int back_off_then_die(void) {
  size_t bytes = share_of_card(400);
  for (volatile int done = 0; !done; bytes /= 2) done = cudaMalloc(&block, bytes) == cudaSuccess;
  return raise(SIGKILL);
}

static int not_a_shortage(void) {
  void* own = aligned_alloc(4096, MIB);
  CHECK(cudaHostRegister(own, MIB, 0));
  return cudaHostRegister(own, MIB, 0) != cudaSuccess;
}

static int many_blocks(void) {
  for (unsigned count = 0; count < 200000; ++count) {
    CHECK(cudaMalloc(&block, 1 + count * 2654435761U % 100000));
    CHECK(cudaFree(block));
  }
  puts("done");
  return 0;
}

static int forks(void) {
  CHECK(cudaMalloc(&block, MIB));
  for (int count = 0; count < 20; ++count) {
    if (fork() == 0) {
      cudaFree(block);
      exit(0);
    }
    wait(NULL);
  }
  return 0;
}

// Whatever whyoom had open, the job's own files now have those numbers.
static int closes_descriptors(void) {
  CHECK(cudaMalloc(&block, MIB));
  usleep(100000);
  int files[8];
  const int simulator = getenv("SIM_STATE_FD") ? (int)strtol(getenv("SIM_STATE_FD"), NULL, 10) : 0;
  for (int descriptor = 3; descriptor < 10; ++descriptor) {
    if (descriptor != simulator) close(descriptor);
  }
  for (int index = 0; index < 8; ++index) files[index] = open("own-file", O_RDWR | O_CREAT | O_APPEND, 0600);
  many_blocks();
  return lseek(files[0], 0, SEEK_END) != 0;
}

static int keeps_errno_and_signals(void) {
  sigset_t wanted;
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGUSR1);
  CHECK(cudaFree(NULL));
  errno = EDOM;
  CHECK(cudaMalloc(&block, MIB));
  EXPECT(EDOM, errno);
  // A thread that was started earlier and does not block this would die of it.
  sigprocmask(SIG_BLOCK, &wanted, NULL);
  kill(getpid(), SIGUSR1);
  usleep(50000);
  EXPECT(SIGUSR1, sigwaitinfo(&wanted, NULL));
  return dlerror() != NULL;
}

static int looks_for_cuda(void) {
  EXPECT(1, dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") == NULL && dlerror() != NULL);
  EXPECT(1, dlsym(RTLD_DEFAULT, "cuptiSubscribe") == NULL);
  // From here the next definition is the preloaded one; from inside whyoom it would be libc's.
  Dl_info found;
  EXPECT(1, dladdr(dlsym(RTLD_NEXT, "dlclose"), &found) != 0);
  puts(found.dli_fname);
  return 0;
}

static void ignore(void) {}

static int profiles(int profiler_first) {
  void* cupti = dlopen("libcupti.so.13", RTLD_NOW);
  int (*subscribe)(void**, void (*)(void), void*) = NULL;
  void* handle = NULL;
  if (!profiler_first) CHECK(cudaMalloc(&block, MIB));
  EXPECT(1, cupti != NULL && (subscribe = dlsym(cupti, "cuptiSubscribe")) != NULL);
  CHECK(subscribe(&handle, ignore, NULL));
  if (profiler_first) CHECK(cudaMalloc(&block, MIB));
  CHECK(cudaMalloc(&block, MIB));
  return 0;
}

int main(int argc, char** argv) {
  const char* name = argc > 1 ? argv[1] : "";
  if (strcmp(name, "fill") == 0) return fill();
  if (strcmp(name, "oversized") == 0) return oversized();
  if (strcmp(name, "pinned") == 0) return pinned();
  if (strcmp(name, "crowded") == 0) return crowd(argv[0], "fill", 30);
  if (strcmp(name, "crowded-out") == 0) return crowd(argv[0], "context", 0);
  if (strcmp(name, "context") == 0) return no_room_for_context();
  if (strcmp(name, "big-stacks") == 0) return big_stacks();
  if (strcmp(name, "back-off") == 0) return back_off_then_die();
  if (strcmp(name, "not-a-shortage") == 0) return not_a_shortage();
  if (strcmp(name, "many-blocks") == 0) return many_blocks();
  if (strcmp(name, "forks") == 0) return forks();
  if (strcmp(name, "closes-descriptors") == 0) return closes_descriptors();
  if (strcmp(name, "errno-and-signals") == 0) return keeps_errno_and_signals();
  if (strcmp(name, "looks-for-cuda") == 0) return looks_for_cuda();
  if (strcmp(name, "profiler-first") == 0) return profiles(1);
  if (strcmp(name, "profiler-later") == 0) return profiles(0);
  return 2;
}
