#include <alloca.h>
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <random>
#include <thread>

#include "recorder/stacks/native_memo.h"

namespace whyoom::recorder {
namespace {

using Stack = std::vector<uint64_t>;

struct Trial {
  std::vector<Stack> learned;
  NativeMemo memo{remember};
  std::vector<int (*)()> chain;
  size_t next = 0;
  size_t padding = 0;
  size_t compared = 0;
  size_t wrong = 0;
  bool libunwind_is_stale = false;  // its own cache outlives a library

  static uint32_t remember(std::span<const uint64_t> addresses);
};
thread_local Trial* trial;

uint32_t Trial::remember(std::span<const uint64_t> addresses) {
  trial->learned.emplace_back(addresses.begin(), addresses.end());
  return trial->learned.size();
}

[[gnu::noinline]] int compare_with_libunwind() {
  static const auto backtrace =
      reinterpret_cast<int (*)(void**, int)>(dlsym(dlopen("libunwind.so.8", RTLD_NOW | RTLD_LOCAL), "unw_backtrace"));
  Stack expected(NativeMemo::kMaxDepth + 1);
  expected.resize(backtrace(reinterpret_cast<void**>(expected.data()), static_cast<int>(expected.size())));
  expected.erase(expected.begin());
#ifdef __aarch64__
  // There, libunwind may give the last byte of the call in place of the return address.
  for (uint64_t& address : expected) address = (address + 3) / 4 * 4;
#endif
  const uint32_t id = trial->memo.stack_id(__builtin_frame_address(0));
  ++trial->compared;
  if (!trial->libunwind_is_stale && trial->learned.at(id - 1) != expected && trial->wrong++ == 0) {
    EXPECT_EQ(trial->learned[id - 1], expected);
  }
  return 0;
}

[[gnu::always_inline]] inline int descend() {
  const int result = trial->next < trial->chain.size() ? trial->chain[trial->next++]() : compare_with_libunwind();
  asm volatile("" ::: "memory");  // no tail call
  return result;
}

void escape(void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

// These leave their padding unwritten, so return addresses of earlier chains survive in it.
template <size_t bytes, size_t alignment>
[[gnu::noinline]] int fixed_frame() {
  alignas(alignment) char padding[bytes];
  escape(padding);
  return descend();
}

template <size_t alignment>
[[gnu::noinline]] int growing_frame() {
  alignas(alignment) char local[8];
  escape(local);
  escape(alloca(16 + 16 * (trial->padding++ % 5)));
  return descend();
}

[[gnu::noinline]] int scratches_frame_pointer() {
#ifdef __x86_64__
  asm volatile("mov %0, %%rbp" : : "r"(trial->compared) : "rbp");
#endif
  return descend();
}

[[gnu::noinline]] int through_signal() {
#ifdef __aarch64__
  return descend();  // a stack ends at a handler there
#endif
  struct sigaction action{};
  action.sa_handler = [](int) { descend(); };
  action.sa_flags = SA_NODEFER;
  sigaction(SIGUSR1, &action, nullptr);
  return raise(SIGUSR1) + 1;
}

[[gnu::noinline]] int through_libc() {
  int pair[2] = {};
  qsort(pair, 2, sizeof pair[0], [](const void*, const void*) { return descend(); });
  return pair[0];
}

class NativeStacks : public testing::Test {
 protected:
  NativeStacks() { trial = &trial_; }
  void SetUp() override { ASSERT_TRUE(load_unwinder()); }

  Trial trial_;
};

void run_random_chains(uint32_t seed, int count) {
  constexpr int (*kFrames[])() = {fixed_frame<8, 8>,       fixed_frame<24, 8>, fixed_frame<72, 8>,
                                  fixed_frame<64, 64>,     growing_frame<8>,   growing_frame<64>,
                                  scratches_frame_pointer, through_signal,     through_libc};
  std::mt19937 random(seed);
  while (count-- > 0) {
    trial->chain.resize(random() % 7);
    std::ranges::generate(trial->chain, [&] { return kFrames[random() % std::size(kFrames)]; });
    trial->next = 0;
    trial->padding = random() % 3;
    descend();
  }
}

TEST_F(NativeStacks, EqualLibunwindsOnRandomChains) {
  run_random_chains(1, 200000);
  EXPECT_EQ(trial_.compared, 200000);
  EXPECT_EQ(trial_.wrong, 0);
  EXPECT_LT(trial_.learned.size(), 100000) << "the memo is not being used";
}

TEST_F(NativeStacks, EqualLibunwindsOnAnotherThread) {
  std::thread([&] {
    trial = &trial_;
    run_random_chains(2, 20000);
  }).join();
  EXPECT_EQ(trial_.wrong, 0);
}

TEST_F(NativeStacks, KeepTheInnermostFramesOfADeepStack) {
  trial_.chain.assign(1000, fixed_frame<8, 8>);
  descend();
  EXPECT_EQ(trial_.learned.at(0).size(), NativeMemo::kMaxDepth);
  EXPECT_EQ(trial_.wrong, 0);
}

TEST_F(NativeStacks, PassThroughAVeryLargeFrame) {
  trial_.chain = {fixed_frame<8, 8>, fixed_frame<1 << 20, 8>, growing_frame<8>};
  descend();
  EXPECT_EQ(trial_.wrong, 0);
}

TEST_F(NativeStacks, ForgetALibraryThatWasUnloaded) {
  std::vector<Stack> stacks;
  for (const char* path : {SMALL_PLUGIN, LARGE_PLUGIN}) {
    void* plugin = dlopen(path, RTLD_NOW);
    reinterpret_cast<int (*)(int (*)())>(dlsym(plugin, "call_back"))(compare_with_libunwind);
    dlclose(plugin);
    NativeMemo::invalidate_all();
    trial_.libunwind_is_stale = true;
    stacks.emplace_back(trial_.learned.back().begin() + 2, trial_.learned.back().end());
  }
  EXPECT_GT(stacks[0].size(), 3);
  EXPECT_EQ(stacks[0], stacks[1]);
}

}  // namespace
}  // namespace whyoom::recorder
