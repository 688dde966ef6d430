// How to get from a frame to its caller, learned from libunwind once for each return address.
#pragma once

#include <cstdint>

namespace whyoom::recorder {

// The CFA is the caller's stack pointer.
struct FrameRule {
  enum class Cfa : uint8_t {
    kNone,                // the outermost frame, or one without a usable unwind table: the stack ends here
    kStackPointer,        // sp + cfa_offset
    kFramePointer,        // fp + cfa_offset
    kBehindFramePointer,  // the word at fp + cfa_offset, in a realigned frame
    kSignal,              // sp points at the interrupted context
  };
  // Where the caller's frame pointer is.
  enum class Saved : uint8_t { kUnchanged, kFromCfa, kFromFramePointer };

  Cfa cfa = Cfa::kNone;
  Saved saved = Saved::kUnchanged;
  int32_t saved_offset = 0;
  int32_t cfa_offset = 0;
  int32_t return_offset = 0;  // from the CFA to the return address
};

// Offsets into a signal frame's context.
struct SignalContext {
  uint64_t instruction;
  uint64_t stack_pointer;
  uint64_t frame_pointer;
};
extern const SignalContext kSignalContext;

// A saved return address without the signature that some processors add.
uint64_t code_address(uint64_t saved);

#ifdef WHYOOM_PRIVATE_UNWINDER
inline constexpr char kUnwinderFile[] = "$ORIGIN/libwhyoom-unwind.so";
#else
inline constexpr char kUnwinderFile[] = "libunwind.so.8";
#endif

// libunwind is opened privately: linked, some builds would take over the job's C++ exceptions.
bool load_unwinder();
FrameRule learn_frame_rule(uint64_t instruction);
void flush_unwinder();

}  // namespace whyoom::recorder
