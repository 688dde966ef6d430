// libunwind steps once over a decoy stack, and the result shows which rule it applied. Each register points into a
// zone of its own, and each word holds its own address plus a tag.
//
// unw_step is avoided: it guesses where there is no unwind table, and probes memory through a pipe whose descriptor
// the job may have closed and reused.
#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>
#define UNW_LOCAL_ONLY
#include <libunwind.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <optional>

#include "recorder/loader.h"
#include "recorder/stacks/frame_rule.h"
#include "recorder/uncancellable.h"

namespace whyoom::recorder {
namespace {

constexpr uint64_t context_offset(int reg) { return offsetof(ucontext_t, uc_mcontext.gregs) + sizeof(greg_t) * reg; }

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
  uint64_t return_address;
  std::optional<uint64_t> saved_frame_pointer;  // its slot, if the frame saved it
};

std::optional<Step> step_over_decoy(const Unwinder& unwinder, uint64_t instruction) {
  unw_context_t context{};
  greg_t* registers = context.uc_mcontext.gregs;
  std::fill_n(registers, NGREG, unwinder.decoy + kOtherZone);
  registers[REG_RSP] = unwinder.decoy + kStackZone;
  registers[REG_RBP] = unwinder.decoy + kFramePointerZone;
  registers[REG_RIP] = instruction + 1;  // taken for a return address, which is looked up one byte back

  struct Search {
    const Unwinder& unwinder;
    uint64_t instruction;
    unw_cursor_t caller;
    bool stepped;
  } search{unwinder, instruction, {}, false};
  const auto on_row = [](void* token, void* row, size_t, unw_word_t begin, unw_word_t end) {
    auto& found = *static_cast<Search*>(token);
    if (found.instruction < begin || found.instruction >= end) return 0;
    found.stepped = found.unwinder.apply_row(&found.caller, row) >= 0;
    return -static_cast<int>(UNW_ESTOPUNWIND);
  };
  unw_cursor_t cursor;
  if (unwinder.init_local(&cursor, &context) < 0) return std::nullopt;
  search.caller = cursor;
  unwinder.iterate_rows(&cursor, on_row, &search);

  Step step{};
  unw_save_loc_t saved{};
  if (!search.stepped || unwinder.get_register(&search.caller, UNW_REG_SP, &step.cfa) < 0 ||
      unwinder.get_register(&search.caller, UNW_REG_IP, &step.return_address) < 0 ||
      unwinder.get_save_location(&search.caller, UNW_X86_64_RBP, &saved) < 0 || saved.type != UNW_SLT_MEMORY) {
    return std::nullopt;
  }
  if (saved.u.addr != reinterpret_cast<uint64_t>(&registers[REG_RBP])) step.saved_frame_pointer = saved.u.addr;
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
  // Words past the tagged part read as zero, so a very large frame cannot show where its return address came from.
  const bool very_large = step.cfa - decoy > kTaggedBytes && step.cfa - decoy < kTag;
  const bool returns_from_cfa = return_slot == step.cfa - sizeof(uint64_t) || very_large;
  if (near(cfa_slot, frame_pointer)) {
    set_cfa(Cfa::kBehindFramePointer, cfa_slot - frame_pointer);
  } else if (returns_from_cfa && near(step.cfa, frame_pointer)) {
    set_cfa(Cfa::kFramePointer, step.cfa - frame_pointer);
  } else if (returns_from_cfa && step.cfa > stack_pointer) {
    set_cfa(Cfa::kStackPointer, step.cfa - stack_pointer);
  } else {
    return {};
  }

  if (!step.saved_frame_pointer) return rule;
  const uint64_t slot = *step.saved_frame_pointer;
  const bool from_frame_pointer = rule.cfa != Cfa::kStackPointer && near(slot, frame_pointer);
  if (!from_frame_pointer && !near(slot, step.cfa)) return {};
  rule.saved = from_frame_pointer ? FrameRule::Saved::kFromFramePointer : FrameRule::Saved::kFromCfa;
  rule.saved_offset = static_cast<int16_t>(slot - (from_frame_pointer ? frame_pointer : step.cfa));
  return rule;
}

}  // namespace

const SignalContext kSignalContext{context_offset(REG_RIP), context_offset(REG_RSP), context_offset(REG_RBP)};

bool load_unwinder() {
  void* library = dlopen(kUnwinderFile, RTLD_NOW | RTLD_LOCAL);
  Unwinder unwinder{};
  const bool complete = bind(unwinder.init_local, library, "_ULx86_64_init_local") &&
                        bind(unwinder.iterate_rows, library, "_ULx86_64_reg_states_iterate") &&
                        bind(unwinder.apply_row, library, "_ULx86_64_apply_reg_state") &&
                        bind(unwinder.get_register, library, "_ULx86_64_get_reg") &&
                        bind(unwinder.get_save_location, library, "_ULx86_64_get_save_loc") &&
                        bind(unwinder.flush_cache, library, "_Ux86_64_flush_cache") &&
                        bind(unwinder.address_space, library, "_ULx86_64_local_addr_space");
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
  const std::optional<Step> step = step_over_decoy(*unwinder, instruction);
  return step ? interpret(*step, unwinder->decoy) : FrameRule{};
}

void flush_unwinder() {
  if (const Unwinder* unwinder = loaded) unwinder->flush_cache(*unwinder->address_space, 0, 0);
}

}  // namespace whyoom::recorder
