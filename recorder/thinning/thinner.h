// Replaces the oldest events of a trace with what must outlast them: definitions, the live blocks at each peak and
// refusal, and a coarse timeline. Nothing is spent on this until a trace nears its limit.
#pragma once

#include <filesystem>
#include <functional>

namespace whyoom::recorder {

struct ThinningOrder {
  std::filesystem::path trace;
  uint64_t least_cut;  // all before this offset is replaced
  uint64_t end;        // of a chunk; nothing after it is read
  uint64_t target;     // bytes for the new start and the rest up to `end`, together
  std::function<void()> pause;
  std::function<void(std::string_view)> write;
};

// Writes the new start of the trace. Returns the offset of the chunk that should follow it.
uint64_t thin_start_of_trace(const ThinningOrder& order);

}  // namespace whyoom::recorder
