#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

namespace sim {

constexpr size_t kMiB = 1 << 20;
constexpr size_t kGiB = 1 << 30;

// Measured on an H100 80GB.
constexpr size_t kCapacity = 85'017'493'504;
constexpr size_t kContextBytes = 552'402'944;

#define ASSERT_OK(call) ASSERT_EQ(static_cast<int>(call), 0)

// Gives each test a fresh primary context on device 0.
class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(cudaSetDevice(0)) << "run this through ctest, which starts it under scripts/sim";
    baseline_ = Used();
    cudaGetLastError();
    NewLedgerLines();
  }

  void TearDown() override { cudaDeviceReset(); }

  static size_t Used() {
    size_t free = 0;
    size_t total = 0;
    EXPECT_EQ(cudaMemGetInfo(&free, &total), cudaSuccess);
    return total - free;
  }

  size_t Growth() const { return Used() - baseline_; }

  static void* Malloc(size_t bytes) {
    void* pointer = nullptr;
    EXPECT_EQ(cudaMalloc(&pointer, bytes), cudaSuccess);
    return pointer;
  }

  // Empties the ledger, so that it does not grow from run to run.
  static std::vector<std::string> NewLedgerLines() {
    const char* path = getenv("SIM_LEDGER");
    std::vector<std::string> lines;
    if (!path) return lines;
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) lines.push_back(line);
    const std::ofstream emptied(path);
    return lines;
  }

 private:
  size_t baseline_ = 0;
};

inline CUdeviceptr AddressOf(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace sim
