// An unwind depends only on where it starts and on the stack words that it reads. So a stack seen before is
// recognised by reading those words again, at a tenth of the cost of unwinding.
#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "recorder/stacks/frame_rule.h"
#include "recorder/stacks/peek.h"
#include "trace_format/hash_map.h"

namespace whyoom::recorder {

class NativeMemo {
 public:
  static constexpr size_t kMaxDepth = 256;  // the innermost frames are kept
  using Intern = uint32_t (*)(std::span<const uint64_t> return_addresses);

  explicit NativeMemo(Intern intern) : intern_(intern) {}

  // Makes every thread forget: another library may take the addresses of one that was unloaded.
  static void invalidate_all() { ++current_epoch; }

  // `frame` is __builtin_frame_address(0) of the innermost function, which is left out. `cfa` is that function's.
  uint32_t stack_id(const void* frame, const void* cfa = __builtin_dwarf_cfa()) {
    if (epoch_ != current_epoch.load(std::memory_order_relaxed)) [[unlikely]] {
      forget_code();
    }
    const auto start = reinterpret_cast<uint64_t>(frame);
    Edge edge{~start, peek(start + sizeof(uint64_t))};
    size_t matched = 1;
    for (auto run = runs_.find(edge); run != runs_.end(); run = runs_.find(edge)) {
      const Read* read = &reads_[run->second];
      while (read->address != 0 && peek(read->address) == read->value) ++read;
      if (read->address == 0) return read->value;
      edge = {static_cast<uint64_t>(read - reads_.data()), peek(read->address)};
      matched += edge[0] - run->second + 1;
    }
    return learn(start, reinterpret_cast<uint64_t>(cfa), edge, matched);
  }

 private:
  struct Read {
    uint64_t address;
    uint64_t value;
  };
  // The index of a read that found another value, and that value.
  using Edge = std::array<uint64_t, 2>;

  static inline constinit std::atomic<uint32_t> current_epoch{0};

  uint32_t learn(uint64_t start, uint64_t stack_pointer, const Edge& edge, size_t matched);
  void unwind(uint64_t start, uint64_t stack_pointer, std::vector<Read>& reads,
              std::vector<uint64_t>& return_addresses);
  FrameRule rule_at(uint64_t instruction);
  void forget_code();

  Intern intern_;
  uint32_t epoch_ = 0;
  // A trie. A run of reads ends with {0, stack id}, and an edge leads to the start of a run.
  std::vector<Read> reads_;
  TupleMap<2, uint32_t> runs_;
  WordMap<FrameRule> rules_;
};

}  // namespace whyoom::recorder
