// A pool's worth of events through the real recorder, faster than any framework makes them.
// usage: long_job EVENTS [THREADS [BLOCKS]]. It prints its resident kibibytes before it starts, and after each tenth.
#include <fstream>
#include <iostream>
#include <random>
#include <thread>

#include "tests/recorder/long_job_pool.h"

namespace {

constexpr uint64_t kStride = 128 << 10;
constexpr uint64_t kBase = uint64_t{1} << 40;

uint64_t blocks_per_thread = 2000;

void print_resident_memory() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  uint64_t kibibytes = 0;
  status >> kibibytes;
  std::cout << kibibytes << '\n' << std::flush;
}

[[gnu::noinline]] void first_block() { allocate(kBase, 123456789); }

[[gnu::noinline]] void early_peak() {
  allocate(2 * kBase, kBase / 2);
  release(2 * kBase);
}

// Steps of the same blocks, whose sizes follow the length of each step's batch.
[[gnu::noinline]] void train(uint64_t thread, uint64_t events) {
  std::mt19937 random(thread);
  const uint64_t base = kBase + (1 + thread) * blocks_per_thread * kStride;
  const uint64_t steps = events / (2 * blocks_per_thread);
  for (uint64_t step = 1; step <= steps; ++step) {
    const uint64_t length = 1 + random() % 2048;
    for (uint64_t block = 0; block < blocks_per_thread; ++block) {
      allocate(base + block * kStride, length * (1 + random() % 64));
    }
    for (uint64_t block = blocks_per_thread; block-- > 0;) release(base + block * kStride);
    if (thread == 0 && step * 10 / steps != (step - 1) * 10 / steps) print_resident_memory();
  }
}

}  // namespace

int main(int argc, char** argv) {
  print_resident_memory();
  if (argc < 2 || !open_pool(kBase, 2 * kBase)) return 2;
  first_block();
  early_peak();
  if (argc > 3) blocks_per_thread = std::stoull(argv[3]);
  const uint64_t count = argc > 2 ? std::stoull(argv[2]) : 1;
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (uint64_t thread = 0; thread < count; ++thread) threads.emplace_back(train, thread, std::stoull(argv[1]) / count);
}
