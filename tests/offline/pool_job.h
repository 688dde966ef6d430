#pragma once

#include <functional>

#include "importers/trace_builder.h"
#include "tests/offline/fixture.h"

namespace whyoom {

// Writes the recording of one framework's pool, event by event, on a card that holds nothing else but a context.
class PoolJob {
 public:
  static constexpr uint64_t kCard = 16 * kGiB;
  static constexpr uint64_t kContext = 512 * kMiB;

  explicit PoolJob(const std::string& framework = "pytorch", const std::string& version = "2.11.0",
                   bool integrated = false);

  void note(const std::function<void(trace::Note&)>& fill) { builder_.note(++time_, fill); }
  void set(const std::string& name, const std::string& value);
  void policy(uint64_t limit, bool grows, bool partitioned = false);
  // Later events are of this line.
  void at(const std::string& file, uint32_t line, const std::string& source = {}, const std::string& op = {});
  uint64_t grow(uint64_t bytes);
  uint64_t block(uint64_t address, uint64_t bytes);
  // In a segment of its own, as PyTorch places a large request when it has no free block.
  uint64_t tensor(uint64_t bytes) { return block(grow(bytes), bytes); }
  void event(EventKind kind, uint64_t address, uint64_t bytes = 0);

  // These end the job.
  Investigation fail(uint64_t bytes, uint64_t limit = 0);
  Investigation fail_outside(uint64_t bytes, int device = 0);
  Investigation succeed();

 private:
  void sample();
  Investigation refuse(uint16_t heap, uint64_t bytes, uint64_t limit);
  Investigation end(int status);

  importers::TraceBuilder builder_;
  uint16_t pool_ = 0;
  uint32_t site_ = 0;
  uint64_t time_ = 0;
  uint64_t reserved_ = 0;
  uint64_t next_address_ = 1024 * kGiB;
};

}  // namespace whyoom
