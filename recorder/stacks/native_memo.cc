#include "recorder/stacks/native_memo.h"

namespace whyoom::recorder {
namespace {

constexpr size_t kMostReads = 1 << 19;  // 8 MiB a thread; a full memo starts again
constexpr uint64_t kLargestFrame = 1 << 28;
constexpr uint64_t kLowestCode = 0x4000;
constexpr uint64_t kWord = sizeof(uint64_t);

}  // namespace

uint32_t NativeMemo::learn(uint64_t start, uint64_t stack_pointer, const Edge& edge, size_t matched) {
  std::vector<Read> reads;
  std::vector<uint64_t> return_addresses;
  unwind(start, stack_pointer, reads, return_addresses);
  const uint32_t id = intern_(return_addresses);
  if (reads_.size() > kMostReads || matched > reads.size()) {
    reads_.clear();
    runs_.clear();
    return id;
  }
  const auto run = static_cast<uint32_t>(reads_.size());
  reads_.insert(reads_.end(), reads.begin() + static_cast<ptrdiff_t>(matched), reads.end());
  reads_.push_back({0, id});
  runs_.emplace(edge, run);
  return id;
}

void NativeMemo::unwind(uint64_t start, uint64_t stack_pointer, std::vector<Read>& reads,
                        std::vector<uint64_t>& return_addresses) {
  using Cfa = FrameRule::Cfa;
  const auto read = [&](uint64_t address) { return reads.emplace_back(Read{address, peek(address)}).value; };
  uint64_t address = code_address(read(start + kWord));
  // Read only when a frame needs it: most functions use that register for data, which differs from call to call.
  uint64_t frame_pointer_slot = start;
  uint64_t frame_pointer = 0;
  bool interrupted = false;

  while (address > kLowestCode && return_addresses.size() < kMaxDepth) {
    return_addresses.push_back(address);
    const FrameRule rule = rule_at(interrupted ? address : address - 1);
    interrupted = rule.cfa == Cfa::kSignal;
    if (rule.cfa == Cfa::kNone) return;
    if (interrupted) {
      frame_pointer_slot = stack_pointer + kSignalContext.frame_pointer;
      address = read(stack_pointer + kSignalContext.instruction);
      stack_pointer = read(stack_pointer + kSignalContext.stack_pointer);
      continue;
    }
    uint64_t cfa = stack_pointer + rule.cfa_offset;
    if (rule.cfa != Cfa::kStackPointer) {
      if (frame_pointer_slot != 0) frame_pointer = read(frame_pointer_slot);
      frame_pointer_slot = 0;
      if (frame_pointer - stack_pointer > kLargestFrame) return;
      cfa = frame_pointer + rule.cfa_offset;
      if (rule.cfa == Cfa::kBehindFramePointer) cfa = read(cfa);
    }
    if (cfa <= stack_pointer || cfa - stack_pointer > kLargestFrame) return;
    if (rule.saved != FrameRule::Saved::kUnchanged) {
      frame_pointer_slot = (rule.saved == FrameRule::Saved::kFromCfa ? cfa : frame_pointer) + rule.saved_offset;
    }
    address = code_address(read(cfa + rule.return_offset));
    stack_pointer = cfa;
  }
}

FrameRule NativeMemo::rule_at(uint64_t instruction) {
  const auto known = rules_.find(instruction);
  if (known != rules_.end()) return known->second;
  return rules_[instruction] = learn_frame_rule(instruction);
}

void NativeMemo::forget_code() {
  epoch_ = current_epoch;
  flush_unwinder();
  reads_.clear();
  runs_.clear();
  rules_.clear();
}

}  // namespace whyoom::recorder
