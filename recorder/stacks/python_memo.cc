#include "recorder/stacks/python_memo.h"

#include <algorithm>
#include <optional>

#include "recorder/session/definitions.h"
#include "recorder/stacks/peek.h"

namespace whyoom::recorder {
namespace {

constexpr size_t kMostWords = 1 << 20;  // 8 MiB a thread; a full memo starts again
constexpr uint8_t kOwnedByGenerator = 1;
constexpr uint8_t kFirstShimOwner = 3;

// Nothing for a frame that has not reached its first line, which Python hides too.
std::optional<int32_t> instruction_offset(const PythonLayout& at, uint64_t frame, uint64_t code) {
  if (at.minor < 11) return peek<int32_t>(frame + at.frame_instruction) * (at.minor == 10 ? 2 : 1);
  uint64_t bytecode = code + at.code_bytecode;
  if (at.frame_bytecode_copy != PythonLayout::kAbsent) {
    bytecode = peek(peek(code + at.code_bytecode_copies) + 8 + 8 * peek<int32_t>(frame + at.frame_bytecode_copy));
  }
  const auto offset = static_cast<int32_t>(peek(frame + at.frame_instruction) - bytecode);
  const bool started = peek<uint8_t>(frame + at.frame_owner) == kOwnedByGenerator ||
                       offset >= 2 * peek<int32_t>(code + at.code_first_traceable);
  return started ? std::optional(offset) : std::nullopt;
}

[[gnu::noinline]] uint32_t define_stack(const PythonRuntime& python, uint64_t frame, size_t depth) {
  const PythonLayout& at = python.at;
  std::vector<uint32_t> codes;
  std::vector<int32_t> offsets;
  std::vector<uint8_t> entries;
  for (; depth > 0; --depth, frame = peek(frame + at.frame_previous)) {
    // From 3.12, a shim frame stands where native code called Python.
    const bool shim = at.minor >= 12 && peek<uint8_t>(frame + at.frame_owner) >= kFirstShimOwner;
    const uint64_t code = peek(frame + at.frame_code) & ~uint64_t{3};  // tagged from 3.14
    const bool is_code = !shim && code != 0 && peek(code + at.object_header - 8) == python.code_type;
    if (const auto offset = is_code ? instruction_offset(at, frame, code) : std::nullopt) {
      codes.push_back(python_code_id(code));
      offsets.push_back(*offset);
      entries.push_back(0);
    }
    const bool entry = at.minor < 11 || shim || (at.minor == 11 && peek<uint8_t>(frame + at.frame_is_entry) != 0);
    if (entry && !entries.empty()) entries.back() = 1;
  }
  if (codes.empty()) return 0;
  return define(wire::Note::python_stack, [&](Fields& stack) {
    stack.add_packed_uint32(wire::PythonStack::code, codes.begin(), codes.end());
    stack.add_packed_sint32(wire::PythonStack::offset, offsets.begin(), offsets.end());
    stack.add_packed_bool(wire::PythonStack::entry, entries.begin(), entries.end());
  });
}

}  // namespace

uint32_t PythonMemo::stack_id() {
  const PythonRuntime* python = python_runtime();
  if (python == nullptr) return 0;
  const struct Walk {
    PythonWalker& walker;
    ~Walk() { walker.end(); }
  } walk{walker_};
  const uint64_t thread = walker_.begin() ? python->thread_state() : 0;
  if (thread == 0) return 0;
  uint64_t frame = peek(thread + python->at.thread_frame);
  if (frame != 0 && python->at.cframe_frame != PythonLayout::kAbsent) frame = peek(frame + python->at.cframe_frame);
  return frame != 0 ? look_up(*python, frame) : 0;
}

uint32_t PythonMemo::look_up(const PythonRuntime& python, uint64_t innermost) {
  const uint32_t epoch = python_code_epoch.load(std::memory_order_acquire);
  if (epoch != epoch_ || known_.size() > kMostWords) [[unlikely]] {
    known_.clear();
    starts_ = {};
    epoch_ = epoch;
  }

  const uint64_t previous = python.at.frame_previous;
  const uint64_t instruction = python.at.frame_instruction;
  const uint64_t code = python.at.frame_code;
  uint64_t hash = 0;
  size_t depth = 0;
  const auto gather = [&](auto key_of) {
    for (uint64_t frame = innermost; frame != 0 && depth < kMaxDepth; frame = peek(frame + previous)) {
      hash = mix_hash(hash, keys_[depth++] = key_of(frame));
    }
  };
  if (python.at.minor < 11) {
    gather([&](uint64_t frame) {
      return peek(frame + code) ^ std::rotl<uint64_t>(peek<uint32_t>(frame + instruction), 47);
    });
  } else if (python.at.frame_bytecode_copy != PythonLayout::kAbsent) {
    gather([&](uint64_t frame) { return peek(frame + instruction) ^ std::rotl(peek(frame + code), 32); });
  } else {
    gather([&](uint64_t frame) { return peek(frame + instruction); });  // the bytecode is inside its code object
  }

  const auto start = starts_.find({hash, depth});
  if (start != starts_.end() && std::equal(keys_.data(), keys_.data() + depth, &known_[start->second + 1])) {
    return known_[start->second];
  }
  const uint32_t id = define_stack(python, innermost, depth);
  const auto index = static_cast<uint32_t>(known_.size());
  known_.push_back(id);
  known_.insert(known_.end(), keys_.data(), keys_.data() + depth);
  starts_[{hash, depth}] = index;
  return id;
}

}  // namespace whyoom::recorder
