#include <gtest/gtest.h>

#include <fstream>
#include <thread>

#include "recorder/devices/host_memory.h"
#include "recorder/session/clock.h"

namespace whyoom::recorder {
namespace {

namespace fs = std::filesystem;

HostMemory read_from(std::initializer_list<std::pair<const char*, const char*>> files) {
  std::string root = testing::TempDir() + "whyoom-XXXXXX";
  EXPECT_NE(mkdtemp(root.data()), nullptr);
  for (const auto& [name, text] : files) {
    const fs::path path = fs::path(root) / name;
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }
  const HostMemory memory = read_host_memory(root);
  fs::remove_all(root);
  return memory;
}

TEST(HostMemory, TheLowestLimitAmongAncestorsCounts) {
  const HostMemory memory = read_from({{"proc/meminfo", "MemTotal:  8 kB\nMemFree: 1 kB\nMemAvailable:   3 kB\n"},
                                       {"proc/self/cgroup", "0::/slurm/job 7/step\n"},
                                       {"sys/fs/cgroup/slurm/memory.max", "9000\n"},
                                       {"sys/fs/cgroup/slurm/job 7/memory.max", "5000\n"},
                                       {"sys/fs/cgroup/slurm/job 7/memory.current", "4900\n"},
                                       {"sys/fs/cgroup/slurm/job 7/memory.stat", "anon 1\ninactive_file 900\n"},
                                       {"sys/fs/cgroup/slurm/job 7/step/memory.max", "max\n"}});
  EXPECT_EQ(memory.total_bytes, 8192);
  EXPECT_EQ(memory.available_bytes, 3072);
  EXPECT_EQ(memory.cgroup_limit, 5000);
  EXPECT_EQ(memory.cgroup_usage, 4000);
}

TEST(HostMemory, AVersion1ContainerSeesItsOwnCgroupAtTheMount) {
  const HostMemory memory = read_from({{"proc/self/cgroup", "5:cpu,cpuacct:/x\n4:memory:/docker/abc\n0::/\n"},
                                       {"sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n"},
                                       {"sys/fs/cgroup/memory/memory.usage_in_bytes", "10\n"}});
  EXPECT_EQ(memory.cgroup_limit, 7000);
  EXPECT_EQ(memory.cgroup_usage, 10);
}

TEST(HostMemory, WhatIsUnlimitedOrUnreadableIsAbsent) {
  const HostMemory memory = read_from(
      {{"proc/self/cgroup", "4:memory:/\n"}, {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"}});
  EXPECT_FALSE(memory.total_bytes || memory.available_bytes || memory.cgroup_limit || memory.cgroup_usage);
}

TEST(Clock, FollowsTheKernelsThroughWorkAndSleep) {
  uint64_t last = 0;
  for (int reading = 0; reading < 500'000; ++reading) {
    if (reading % 100'000 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(3));
    const uint64_t before = clock_ns() / 1000;
    const uint64_t time = clock_us();
    ASSERT_GE(time + 2, before);
    ASSERT_LE(time, clock_ns() / 1000 + 2);
    ASSERT_GE(time, last);
    last = time;
  }
}

}  // namespace
}  // namespace whyoom::recorder
