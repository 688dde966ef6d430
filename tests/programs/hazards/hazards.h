#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "tests/programs/check.h"

// A file of hosts ends with these. A host starts CUDA, calls pause_for_test(), and then meets its hazard.
struct Host {
  Host(const char* name, int (*run)());
};

// Says "ready", and waits for a line. A test attaches meanwhile.
void pause_for_test();

// Each host keeps one block, so that its trace can be checked.
void keep_block();
void allocate_and_free();
// Enough, in sizes that do not compress, to make a large trace.
void churn();

void* open_plugin(const std::string& name);
void* find(void* library, const char* name);

// Repeats each piece of work on a thread of its own, until the end of the scope.
class Background {
 public:
  explicit Background(const std::vector<std::function<void()>>& works) {
    for (const std::function<void()>& work : works) {
      threads_.emplace_back([work](const std::stop_token& token) {
        while (!token.stop_requested()) work();
      });
    }
  }

 private:
  std::vector<std::jthread> threads_;
};
