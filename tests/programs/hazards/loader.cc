// The dynamic loader, exceptions and locks.
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <cfenv>
#include <csignal>
#include <cstring>
#include <stdexcept>

#include <sys/wait.h>
#include "tests/programs/hazards/hazards.h"

void (*plugin_hook)() = nullptr;

namespace {

int call(void* plugin, const char* name) { return reinterpret_cast<int (*)()>(find(plugin, name))(); }

void call_through(const char* name, void (*work)()) {
  void* plugin = open_plugin(name);
  reinterpret_cast<void (*)(void (*)())>(find(plugin, "call_back"))(work);
  dlclose(plugin);
}

int loads_through_origin() {
  pause_for_test();
  keep_block();
  printf("%d\n", call(open_plugin("small"), "finds_sibling"));
  return 0;
}

int looks_up_symbols() {
  void* plugin = open_plugin("small");
  EXPECT(1, dlsym(plugin, "absent") == nullptr);
  pause_for_test();
  EXPECT(1, std::strstr(dlerror(), "absent") != nullptr);
  keep_block();
  EXPECT(1, dlerror() == nullptr);
  printf("%d %d %d\n", call(plugin, "finds_itself"), call(plugin, "finds_no_next"),
         dlsym(RTLD_DEFAULT, "cuptiSubscribe") == nullptr);
  return 0;
}

// The second takes the addresses of the first.
int swaps_plugins() {
  pause_for_test();
  for (const char* name : {"small", "large"}) call_through(name, name[0] == 's' ? allocate_and_free : keep_block);
  EXPECT(1, dlopen("libsmall_plugin.so", RTLD_NOW | RTLD_NOLOAD) == nullptr);
  return 0;
}

void allocate_inside_the_list_of_libraries() {
  dl_iterate_phdr([](dl_phdr_info*, size_t, void*) { return allocate_and_free(), 1; }, nullptr);
}

void churn_malloc() {
  std::array<void*, 64> blocks{};
  for (size_t index = 0; index < blocks.size(); ++index) blocks[index] = malloc(size_t{16} << index % 14);
  for (void* block : blocks) free(block);
}

int allocates_under_the_loaders_locks() {
  plugin_hook = allocate_and_free;
  pause_for_test();
  {
    const Background busy({[] { call_through("small", allocate_and_free); }, allocate_and_free,
                           allocate_inside_the_list_of_libraries, churn_malloc});
    for (int count = 0; count < 100; ++count) call_through("large", allocate_and_free);
  }
  keep_block();
  return 0;
}

// Its waiting thread is the one that is borrowed, and has state of its own to lose.
template <bool busy_beside>
int keeps_its_state_while_borrowed() {
  {
    std::vector<std::function<void()>> works{[] { call_through("small", allocate_and_free); },
                                             [] { call_through("large", churn_malloc); }, churn_malloc};
    works.resize(busy_beside ? works.size() : 0);
    const Background busy(works);
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR2);
    pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    static std::array<char, 1 << 16> alternate_stack;
    stack_t stack{alternate_stack.data(), 0, alternate_stack.size()};
    CHECK(sigaltstack(&stack, nullptr));
    std::fesetround(FE_UPWARD);
    pause_for_test();
    volatile double one = 1;
    EXPECT(1, one + 1e-30 > 1);
    pthread_sigmask(SIG_SETMASK, nullptr, &mask);
    CHECK(sigaltstack(nullptr, &stack));
    printf("%d %d %zu\n", sigismember(&mask, SIGUSR1), sigismember(&mask, SIGUSR2), stack.ss_size);
  }
  keep_block();
  return 0;
}

int throws_and_cancels() {
  pause_for_test();
  struct Cleanup {
    ~Cleanup() { allocate_and_free(), puts("cleaned up"); }
  };
  try {
    call_through("small", [] {
      const Cleanup cleanup;
      void* block = nullptr;
      if (cudaMalloc(&block, size_t{1} << 50) != cudaSuccess) throw std::runtime_error("out of memory");
    });
  } catch (const std::runtime_error& error) {
    puts(error.what());
  }
  pthread_t thread{};
  const auto wait_for_ever = [](void*) -> void* {
    const Cleanup cleanup;
    for (;;) pause();
  };
  CHECK(pthread_create(&thread, nullptr, wait_for_ever, nullptr));
  CHECK(pthread_cancel(thread));
  CHECK(pthread_join(thread, nullptr));
  Dl_info unwinder{};
  dladdr(find(RTLD_DEFAULT, "_Unwind_RaiseException"), &unwinder);
  puts(unwinder.dli_fname);
  keep_block();
  return 0;
}

// Each new thread has its stack unwound afresh, which takes the lock on the list of libraries. Each child needs that.
int forks_beside_new_threads() {
  const char* wanted = getenv("FORKS");
  pause_for_test();
  int hung = 0;
  {
    const Background busy({[] { std::jthread{allocate_and_free}; }});
    for (int count = wanted != nullptr ? std::stoi(wanted) : 0; count > 0 && hung == 0; --count) {
      const pid_t child = fork();
      if (child == 0) {
        alarm(20);
        _exit(dl_iterate_phdr([](dl_phdr_info*, size_t, void*) { return 0; }, nullptr));
      }
      int status = 0;
      waitpid(child, &status, 0);
      hung += status != 0;
    }
  }
  printf("%d hung\n", hung);
  return 0;
}

const Host kLoaderHosts[] = {{"forks-beside-threads", forks_beside_new_threads},
                             {"origin", loads_through_origin},
                             {"look-ups", looks_up_symbols},
                             {"dlclose", swaps_plugins},
                             {"lock-order", allocates_under_the_loaders_locks},
                             {"busy", keeps_its_state_while_borrowed<true>},
                             {"quiet", keeps_its_state_while_borrowed<false>},
                             {"exceptions", throws_and_cancels}};

}  // namespace
