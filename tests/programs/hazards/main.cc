// Small hosts, each with a habit that has broken another tool. usage: hazards NAME
#include <dlfcn.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <map>

#include "tests/programs/hazards/hazards.h"

namespace {

std::map<std::string, int (*)()>& hosts() {
  static std::map<std::string, int (*)()> all;
  return all;
}

}  // namespace

Host::Host(const char* name, int (*run)()) { hosts()[name] = run; }

void pause_for_test() {
  puts("ready");
  pollfd input{STDIN_FILENO, POLLIN, 0};
  errno = EDOM;
  EXPECT(1, poll(&input, 1, -1));
  EXPECT(EDOM, errno);
  char line = 0;
  EXPECT(1, read(STDIN_FILENO, &line, 1) >= 0);
}

void keep_block() {
  void* block = nullptr;
  CHECK(cudaMalloc(&block, 3 * MIB));  // kept
}

void allocate_and_free() {
  void* block = nullptr;
  CHECK(cudaMalloc(&block, 512));
  CHECK(cudaFree(block));
}

void churn() {
  for (unsigned count = 0; count < 40'000; ++count) {
    void* block = nullptr;
    CHECK(cudaMalloc(&block, 1 + count * 2654435761U % 100'000));
    CHECK(cudaFree(block));
  }
}

void* open_plugin(const std::string& name) {
  const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path() / "plugins";
  void* plugin = dlopen((folder / ("lib" + name + "_plugin.so")).c_str(), RTLD_NOW | RTLD_LOCAL);
  EXPECT(1, plugin != nullptr);
  return plugin;
}

void* find(void* library, const char* name) {
  void* found = dlsym(library, name);
  EXPECT(1, found != nullptr);
  return found;
}

int main(int argc, char** argv) {
  if (argc < 2 || !hosts().contains(argv[1])) return 2;
  setvbuf(stdout, nullptr, _IOLBF, 0);
  CHECK(cudaFree(nullptr));
  return hosts()[argv[1]]();
}
