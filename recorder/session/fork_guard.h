// A child that is forked while another thread holds the loader's list, or a lock inside libunwind or NVML, finds it
// held for ever. So whyoom takes such locks only inside a ForkGuard, and fork() waits until no guard is left.
#pragma once

namespace whyoom::recorder {

// Guards nest, and never wait for one another. Every wait is bounded, since either side may hold a lock of the job's.
class ForkGuard {
 public:
  ForkGuard();
  ~ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
};

bool has_forked_a_child();

}  // namespace whyoom::recorder
