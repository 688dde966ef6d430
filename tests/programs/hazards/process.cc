// Children, signals, descriptors, limits and ways to end.
#include <fcntl.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <utility>

#include "tests/programs/hazards/hazards.h"

namespace {

using namespace std::chrono_literals;

int status_of(pid_t child) {
  int status = 0;
  EXPECT(child, TEMP_FAILURE_RETRY(waitpid(child, &status, 0)));
  return status;
}

int is_plain() {
  pause_for_test();
  keep_block();
  return 7;
}

// A fork server is a child that forks again.
int has_children() {
  pause_for_test();
  int statuses = 0;
  {
    const Background busy({allocate_and_free});
    char name[] = "true";
    char* const arguments[] = {name, nullptr};
    for (int count = 0; count < 10; ++count) {
      pid_t child = fork();
      if (child == 0) {
        child = fork();
        if (child == 0) _exit(3);
        _exit(WEXITSTATUS(status_of(child)));
      }
      statuses += status_of(child);
      child = vfork();  // NOLINT(bugprone-unsafe-functions): it is the hazard
      if (child == 0) {
        execvp(name, arguments);
        _exit(1);
      }
      statuses += status_of(child);
      CHECK(posix_spawnp(&child, name, nullptr, nullptr, arguments, environ));
      statuses += status_of(child);
    }
  }
  const pid_t child = fork();
  if (child == 0) exit(4);
  printf("%d %d\n", statuses, status_of(child));
  keep_block();
  return 0;
}

int becomes_another_program() {
  pause_for_test();
  keep_block();
  return execlp("sh", "sh", "-c",
                "while read -r a b; do case $a in SigBlk*|Threads*) echo $b; esac; done </proc/$$/status; ls "
                "/proc/self/fd; exit 5",
                nullptr);
}

// The threads that are there by then did not inherit this mask.
int waits_for_signals() {
  pause_for_test();
  keep_block();
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  for (const int number : {SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGPIPE, SIGALRM, SIGXFSZ, SIGSEGV, SIGRTMIN}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    kill(getpid(), number);
    std::this_thread::sleep_for(2ms);
    printf("%d %d\n", sigwaitinfo(&all, nullptr), action.sa_handler == SIG_DFL);
  }
  return 0;
}

int is_in_a_signal_storm() {
  pause_for_test();
  struct sigaction action{};
  action.sa_handler = [](int) { raise(SIGCHLD); };
  sigaction(SIGALRM, &action, nullptr);
  action.sa_handler = [](int) {};
  sigaction(SIGCHLD, &action, nullptr);
  const itimerval often{{0, 200}, {0, 200}};
  setitimer(ITIMER_REAL, &often, nullptr);
  churn();
  keep_block();
  return 0;
}

int closes_descriptors() {
  constexpr int kMost = 32;
  pause_for_test();
  const char* simulator = getenv("SIM_STATE_FD");
  for (int round = 0; round < 2; ++round) {
    for (int number = 3; number < kMost; ++number) {
      if (simulator == nullptr || number != std::stoi(simulator)) close(number);
    }
    for (int count = 0; count < kMost / 2; ++count) open("own-file", O_RDWR | O_CREAT | O_APPEND, 0600);
    churn();
  }
  keep_block();
  printf("%ld\n", lseek(open("own-file", O_RDONLY), 0, SEEK_END));
  return 0;
}

int writes_much() {
  pause_for_test();
  churn();
  keep_block();
  puts("done");
  return 0;
}

int limits_file_size() {
  const rlimit limit{16 << 10, RLIM_INFINITY};
  pause_for_test();
  CHECK(setrlimit(RLIMIT_FSIZE, &limit));
  churn();
  puts("done");
  return 0;
}

// The second destructor runs after whyoom's own for that thread.
int allocates_as_threads_end() {
  pause_for_test();
  allocate_and_free();
  pthread_key_t key{};
  CHECK(pthread_key_create(&key, [](void*) { allocate_and_free(); }));
  for (int count = 0; count < 20; ++count) {
    std::jthread([&] {
      allocate_and_free();
      pthread_setspecific(key, &key);
    });
  }
  keep_block();
  return 0;
}

int allocates_as_it_exits() {
  static const struct Late {
    ~Late() { allocate_and_free(), puts("destroyed"); }
  } late;
  pause_for_test();
  keep_block();
  return 6;
}

int exits_at_once() {
  pause_for_test();
  keep_block();
  _exit(9);
}

int aborts() {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  pause_for_test();
  keep_block();
  abort();
}

int exits_with_threads_running() {
  pause_for_test();
  for (int count = 0; count < 3; ++count) {
    std::thread([] {
      for (void* block = nullptr;; cudaFree(block)) cudaMalloc(&block, 512);
    }).detach();
  }
  std::this_thread::sleep_for(20ms);
  keep_block();
  return 0;
}

// Its only wait is a timed one, which must neither end early nor start again.
int sleeps() {
  puts("ready");
  const auto start = std::chrono::steady_clock::now();
  const timespec length{3, 0};
  CHECK(nanosleep(&length, nullptr));
  printf("%.3f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  return 0;
}

// Stopping it at all would make this call fail.
int has_no_safe_wait() {
  const int waiter = epoll_create1(0);
  epoll_event input{EPOLLIN, {}};
  CHECK(epoll_ctl(waiter, EPOLL_CTL_ADD, STDIN_FILENO, &input));
  puts("ready");
  EXPECT(1, epoll_wait(waiter, &input, 1, -1));
  return 0;
}

// Has one block from before each pause, and frees the one before it.
int goes_step_by_step() {
  void* earlier = nullptr;
  for (size_t step = 1; step <= 4; ++step) {
    void* block = nullptr;
    CHECK(cudaMalloc(&block, step * 2 * MIB));  // steps
    CHECK(cudaFree(std::exchange(earlier, block)));
    pause_for_test();
  }
  return 0;
}

int runs_out_of_memory() {
  pause_for_test();
  for (void* block = nullptr; cudaMalloc(&block, 64 * MIB) == cudaSuccess;) {
  }
  return 1;
}

const Host kProcessHosts[] = {{"plain", is_plain},
                              {"fork", has_children},
                              {"exec", becomes_another_program},
                              {"sigwait", waits_for_signals},
                              {"signal-storm", is_in_a_signal_storm},
                              {"descriptors", closes_descriptors},
                              {"writes-much", writes_much},
                              {"ulimit", limits_file_size},
                              {"thread-exit", allocates_as_threads_end},
                              {"static-destruction", allocates_as_it_exits},
                              {"hard-exit", exits_at_once},
                              {"abort", aborts},
                              {"daemon-threads", exits_with_threads_running},
                              {"sleeps", sleeps},
                              {"epoll", has_no_safe_wait},
                              {"steps", goes_step_by_step},
                              {"fills", runs_out_of_memory}};

}  // namespace
