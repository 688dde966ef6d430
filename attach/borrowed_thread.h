// One thread of the job, stopped in a wait, that calls functions for us. The others run on, since they may hold locks
// that those functions need. Whenever this process dies, the thread goes back to its wait by itself.
#pragma once

#include <chrono>
#include <csignal>

#include "attach/processor.h"

namespace whyoom::attach {

class BorrowedThread {
 public:
  // Waits some seconds for a thread that is fit. Throws InputError.
  static std::unique_ptr<BorrowedThread> find(const Process& job, const JobMemory& memory, uint64_t signal_return);
  ~BorrowedThread();
  BorrowedThread(const BorrowedThread&) = delete;
  BorrowedThread& operator=(const BorrowedThread&) = delete;

  CallResult call(uint64_t function, const std::array<uint64_t, 6>& arguments);
  void write_code(uint64_t address, std::string code);
  // Returns for how long it was held.
  std::chrono::microseconds give_back();

 private:
  explicit BorrowedThread(pid_t thread);
  bool stop(const Process& job, const JobMemory& memory);
  int resume_and_wait(int request);
  int wait_for_stop();

  pid_t thread_;
  sigset_t own_mask_{};
  std::chrono::steady_clock::time_point since_;
  std::unique_ptr<SavedRegisters> registers_;
  uint64_t signal_mask_ = 0;
  int held_signal_ = 0;  // it stopped to take this one
  bool seized_ = false;
  bool between_calls_ = false;
};

}  // namespace whyoom::attach
