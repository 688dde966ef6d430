// Makes and destroys tensors in TensorFlow's own BFC allocator, as a kernel does, for bfc_cost.py.
#include <cstdint>
#include <ctime>
#include <string_view>
#include <thread>
#include <vector>

// TensorFlow's headers would take a minute to compile.
void* process_state() asm("_ZN10tensorflow12ProcessState9singletonEv");
void* cpu_allocator(void* state, int node) asm("_ZN10tensorflow12ProcessState15GetCPUAllocatorEi");
void make_tensor(void* tensor, void* allocator, int dtype,
                 const void* shape) asm("_ZN10tensorflow6TensorC1EPN3tsl9AllocatorENS_8DataTypeERKNS_11TensorShapeE");
void destroy_tensor(void* tensor) asm("_ZN10tensorflow6TensorD1Ev");
std::string_view* current_op() asm("_ZN3tsl8profiler27ScopedMemoryDebugAnnotation27ThreadMemoryDebugAnnotationEv");

namespace {

struct Shape {
  uint16_t extents[6];
  uint8_t unused[2];
  uint8_t rank;
  uint8_t form;
  int64_t elements;
};

[[gnu::noinline]] void churn(int depth, int count) {
  constexpr int kFloat = 1;
  constexpr int kLive = 16;
  constexpr std::string_view kOps[] = {"model/block1/conv/Conv2D", "gradient_tape/model/block1/conv/ReluGrad"};
  if (depth > 0) {
    churn(depth - 1, count);
    asm volatile("");  // keeps the frame
    return;
  }
  void* allocator = cpu_allocator(process_state(), 0);
  uint64_t tensors[kLive][8];
  for (int made = 0; made < count + kLive; ++made) {
    if (made >= kLive) destroy_tensor(tensors[made % kLive]);
    const auto rows = static_cast<uint16_t>(1 + made * 7 % 61);
    const Shape shape{{rows, 256}, {}, 2, 0, rows * int64_t{256}};
    *current_op() = kOps[made % 2];
    if (made < count) make_tensor(tensors[made % kLive], allocator, kFloat, &shape);
  }
  *current_op() = {};
}

double seconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

}  // namespace

// Gives the elapsed time, and the processor time of the threads that allocate, for each tensor.
extern "C" void measure(int threads, int depth, int count, double* elapsed, double* busy) {
  std::vector<double> times(threads);
  const double start = seconds(CLOCK_MONOTONIC);
  {
    std::vector<std::jthread> workers;
    for (double& time : times) {
      workers.emplace_back([&] {
        churn(depth, count / threads);
        time = seconds(CLOCK_THREAD_CPUTIME_ID);
      });
    }
  }
  *elapsed = (seconds(CLOCK_MONOTONIC) - start) / count;
  *busy = 0;
  for (const double time : times) *busy += time / count;
}
