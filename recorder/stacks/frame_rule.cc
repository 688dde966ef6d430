// libunwind steps once over a decoy stack, and the result shows which rule it applied. Each register points into a
// zone of its own, and each word holds its own address plus a tag.
//
// unw_step is avoided: it guesses where there is no unwind table, and probes memory through a pipe whose descriptor
// the job may have closed and reused.
#include "recorder/stacks/frame_rule.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <atomic>
#include <memory>
#include <optional>

#include "recorder/session/fork_guard.h"
#include "recorder/session/loader.h"
#include "recorder/session/uncancellable.h"
#include "recorder/stacks/processor.h"

// libunwind's names are macros for symbols that name the processor.
#define WHYOOM_QUOTED(symbol) #symbol
#define WHYOOM_SYMBOL(name) WHYOOM_QUOTED(name)

namespace whyoom::recorder {
namespace {

constexpr uint64_t kZoneRadius = 4096;
constexpr uint64_t kOtherZone = kZoneRadius;
constexpr uint64_t kFramePointerZone = 3 * kZoneRadius;
constexpr uint64_t kStackZone = 4 * kZoneRadius;
constexpr uint64_t kTaggedBytes = 256 << 10;
constexpr uint64_t kTag = 64 << 20;  // also the largest frame that stays inside the decoy
constexpr uint64_t kDecoyBytes = kTag + 2 * kTaggedBytes;

struct Unwinder {
  decltype(&unw_init_local) init_local;
  decltype(&unw_reg_states_iterate) iterate_rows;
  decltype(&unw_apply_reg_state) apply_row;
  decltype(&unw_get_reg) get_register;
  decltype(&unw_get_save_loc) get_save_location;
  decltype(&unw_flush_cache) flush_cache;
  unw_addr_space_t* address_space;
  uint64_t decoy;
};

constinit std::atomic<const Unwinder*> loaded{nullptr};

uint64_t make_decoy() {
  void* memory = mmap(nullptr, kDecoyBytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED || mprotect(memory, kTaggedBytes, PROT_READ | PROT_WRITE) != 0) return 0;
  auto* words = static_cast<uint64_t*>(memory);
  for (size_t i = 0; i < kTaggedBytes / sizeof *words; ++i) words[i] = reinterpret_cast<uint64_t>(words + i) + kTag;
  return reinterpret_cast<uint64_t>(memory);
}

struct Step {
  uint64_t cfa;
  bool follows_stack_pointer;  // the CFA moves with it
  uint64_t return_address;
  std::optional<uint64_t> saved_frame_pointer;  // its slot, if the frame saved it
};

std::optional<Step> step_over_decoy(const Unwinder& unwinder, uint64_t instruction) {
  constexpr uint64_t kStackAlignment = 16;
  // The instruction is taken for a return address, which is looked up one byte back.
  Registers registers{instruction + 1, unwinder.decoy + kStackZone, unwinder.decoy + kFramePointerZone,
                      unwinder.decoy + kOtherZone};
  unw_context_t context{};
  unw_context_t shifted_context{};
  const void* own_frame_pointer = fill_context(context, registers);
  registers.stack_pointer += kStackAlignment;
  fill_context(shifted_context, registers);

  struct Search {
    const Unwinder& unwinder;
    uint64_t instruction;
    unw_cursor_t caller;
    unw_cursor_t shifted_caller;
    bool stepped;
  };
  // On aarch64, cursors are too large for the stack of a thread that is not ours.
  const std::unique_ptr<Search> search(new Search{unwinder, instruction, {}, {}, false});
  const auto on_row = [](void* token, void* row, size_t, unw_word_t begin, unw_word_t end) {
    auto& found = *static_cast<Search*>(token);
    if (found.instruction < begin || found.instruction >= end) return 0;
    found.stepped =
        found.unwinder.apply_row(&found.caller, row) >= 0 && found.unwinder.apply_row(&found.shifted_caller, row) >= 0;
    return -static_cast<int>(UNW_ESTOPUNWIND);
  };
  const auto cursor = std::make_unique<unw_cursor_t>();
  if (unwinder.init_local(cursor.get(), &context) < 0 || unwinder.init_local(&search->caller, &context) < 0 ||
      unwinder.init_local(&search->shifted_caller, &shifted_context) < 0) {
    return std::nullopt;
  }
  unwinder.iterate_rows(cursor.get(), on_row, search.get());

  Step step{};
  unw_word_t shifted_cfa = 0;
  unw_save_loc_t saved{};
  if (!search->stepped || unwinder.get_register(&search->caller, UNW_REG_SP, &step.cfa) < 0 ||
      unwinder.get_register(&search->shifted_caller, UNW_REG_SP, &shifted_cfa) < 0 ||
      unwinder.get_register(&search->caller, UNW_REG_IP, &step.return_address) < 0 ||
      unwinder.get_save_location(&search->caller, kFramePointerRegister, &saved) < 0 || saved.type != UNW_SLT_MEMORY) {
    return std::nullopt;
  }
  step.follows_stack_pointer = shifted_cfa == step.cfa + kStackAlignment;
  if (saved.u.addr != reinterpret_cast<uint64_t>(own_frame_pointer)) step.saved_frame_pointer = saved.u.addr;
  return step;
}

bool near(uint64_t address, uint64_t centre) { return address - centre + kZoneRadius < 2 * kZoneRadius; }

FrameRule interpret(const Step& step, uint64_t decoy) {
  using Cfa = FrameRule::Cfa;
  const uint64_t stack_pointer = decoy + kStackZone;
  const uint64_t frame_pointer = decoy + kFramePointerZone;
  const uint64_t cfa_slot = step.cfa - kTag;
  const uint64_t return_slot = step.return_address - kTag;
  if (cfa_slot == stack_pointer + kSignalContext.stack_pointer &&
      return_slot == stack_pointer + kSignalContext.instruction) {
    return {.cfa = Cfa::kSignal};
  }

  FrameRule rule;
  const auto set_cfa = [&](Cfa kind, uint64_t offset) {
    rule.cfa = kind;
    rule.cfa_offset = static_cast<int32_t>(offset);
  };
  const auto in_frame = [&](uint64_t slot) { return slot > frame_pointer - kZoneRadius && slot < step.cfa; };
  // Words past the tagged part read as zero, so a very large frame may not show where its return address came from.
  const bool very_large = step.cfa - decoy > kTaggedBytes && step.cfa - decoy < kTag;
  rule.return_offset = kFixedReturnOffset != 0 ? kFixedReturnOffset : static_cast<int32_t>(return_slot - step.cfa);
  const bool returns_from_frame = (in_frame(return_slot) && return_slot == step.cfa + rule.return_offset) ||
                                  (very_large && kFixedReturnOffset != 0);
  if (near(cfa_slot, frame_pointer) && kFixedReturnOffset != 0) {
    set_cfa(Cfa::kBehindFramePointer, cfa_slot - frame_pointer);
  } else if (!returns_from_frame || step.cfa - decoy >= kTag) {  // NOLINT(bugprone-branch-clone)
    return {};
  } else if (step.follows_stack_pointer) {
    set_cfa(Cfa::kStackPointer, step.cfa - stack_pointer);
  } else if (near(step.cfa, frame_pointer) || step.saved_frame_pointer == frame_pointer) {
    set_cfa(Cfa::kFramePointer, step.cfa - frame_pointer);
  } else {
    return {};
  }

  if (!step.saved_frame_pointer) return rule;
  const uint64_t slot = *step.saved_frame_pointer;
  const bool from_frame_pointer = rule.cfa != Cfa::kStackPointer && near(slot, frame_pointer);
  if (!from_frame_pointer && !near(slot, step.cfa) && !(rule.cfa == Cfa::kStackPointer && in_frame(slot))) return {};
  rule.saved = from_frame_pointer ? FrameRule::Saved::kFromFramePointer : FrameRule::Saved::kFromCfa;
  rule.saved_offset = static_cast<int32_t>(slot - (from_frame_pointer ? frame_pointer : step.cfa));
  return rule;
}

}  // namespace

bool load_unwinder() {
  void* library = dlopen(kUnwinderFile, RTLD_NOW | RTLD_LOCAL);
  Unwinder unwinder{};
  const bool complete = bind(unwinder.init_local, library, WHYOOM_SYMBOL(unw_init_local)) &&
                        bind(unwinder.iterate_rows, library, WHYOOM_SYMBOL(unw_reg_states_iterate)) &&
                        bind(unwinder.apply_row, library, WHYOOM_SYMBOL(unw_apply_reg_state)) &&
                        bind(unwinder.get_register, library, WHYOOM_SYMBOL(unw_get_reg)) &&
                        bind(unwinder.get_save_location, library, WHYOOM_SYMBOL(unw_get_save_loc)) &&
                        bind(unwinder.flush_cache, library, WHYOOM_SYMBOL(unw_flush_cache)) &&
                        bind(unwinder.address_space, library, WHYOOM_SYMBOL(unw_local_addr_space));
  clear_loader_error();
  if (complete) unwinder.decoy = make_decoy();
  if (unwinder.decoy == 0) return false;
  loaded = new Unwinder(unwinder);
  return true;
}

FrameRule learn_frame_rule(uint64_t instruction) {
  const Unwinder* unwinder = loaded;
  if (unwinder == nullptr) return {};
  const Uncancellable uncancellable;
  const ForkGuard guard;
  const std::optional<Step> step = step_over_decoy(*unwinder, instruction);
  return step ? interpret(*step, unwinder->decoy) : FrameRule{};
}

void flush_unwinder() {
  const ForkGuard guard;
  if (const Unwinder* unwinder = loaded) unwinder->flush_cache(*unwinder->address_space, 0, 0);
}

}  // namespace whyoom::recorder
