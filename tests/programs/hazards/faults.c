// Preloaded, this makes whyoom's own files misbehave as FAULT says: "full", "short-writes", "no-mmap" or
// "no-mmap-anywhere". Traces are in a folder named "traces". It also kills the command before ptrace call number
// PTRACE_CALLS.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int hits(const char* fault, int file, const char* part_of_path) {
  char link[32];
  char path[4096] = {0};
  const char* chosen = getenv("FAULT");
  if (chosen == NULL || strcmp(chosen, fault) != 0) return 0;
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  return readlink(link, path, sizeof path - 1) > 0 && strstr(path, part_of_path) != NULL;
}

static int cannot_map(int file) {
  return hits("no-mmap", file, "/traces/") || hits("no-mmap-anywhere", file, "whyoom");
}

ssize_t write(int file, const void* bytes, size_t count) {
  enum { kRoom = 16 << 10 };
  static int calls;
  struct stat status;
  if (hits("full", file, "/traces/") && fstat(file, &status) == 0 && status.st_size + count > kRoom) {
    if (status.st_size >= kRoom) return errno = ENOSPC, -1;
    count = kRoom - status.st_size;
  }
  if (hits("short-writes", file, "/traces/")) {
    if (++calls % 2 == 0) return errno = EINTR, -1;
    count = count < 100 ? count : 100;
  }
  return syscall(SYS_write, file, bytes, count);
}

int posix_fallocate(int file, off_t offset, off_t length) {
  if (hits("full", file, "/traces/")) return ENOSPC;
  return syscall(SYS_fallocate, file, 0, offset, length) == 0 ? 0 : errno;
}

void* mmap(void* address, size_t length, int protection, int flags, int file, off_t offset) {
  if ((flags & MAP_SHARED) != 0 && cannot_map(file)) return errno = ENODEV, MAP_FAILED;
  return (void*)syscall(SYS_mmap, address, length, protection, flags, file, offset);
}

long ptrace(long request, long thread, void* address, void* data) {
  static long calls;
  const char* fatal = getenv("PTRACE_CALLS");
  if (fatal != NULL && ++calls == strtol(fatal, NULL, 10)) raise(SIGKILL);
  return syscall(SYS_ptrace, request, thread, address, data);
}
