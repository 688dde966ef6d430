#include "analyzer/parallel.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "trace_format/progress.h"

namespace whyoom {

void for_each_in_parallel(size_t count, const std::function<void(size_t)>& work) {
  std::vector<std::exception_ptr> errors(count);
  std::atomic<size_t> next = 0;
  const bool counts =
      count > 2 * size_t{std::thread::hardware_concurrency()} && !progress::counting_inputs.exchange(true);
  const auto take_work = [&] {
    for (size_t index = next++; index < count; index = next++) {
      try {
        work(index);
        if (counts) progress::set(index + 1, count, true);
      } catch (...) {
        errors[index] = std::current_exception();
        next = count;
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < std::min<size_t>(count, std::thread::hardware_concurrency()))
      helpers.emplace_back(take_work);
    take_work();
  }
  if (counts) progress::counting_inputs = false;
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace whyoom
