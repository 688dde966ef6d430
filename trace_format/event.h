#pragma once

#include <cstdint>

#include "trace_format/wire.h"

namespace whyoom {

using wire::EventKind;
using wire::Memory;

inline constexpr int kHost = -1;             // in place of a device
inline constexpr uint32_t kOutOfMemory = 2;  // Refusal.error, as CUDA numbers it

// One row of trace.proto's Events. This is also its layout in the journal.
struct Event {
  EventKind kind = EventKind::NO_EVENT;
  uint16_t heap = 0;
  uint32_t site = 0;
  uint32_t tensor = 0;
  uint32_t lane = 0;
  uint32_t thread = 0;
  uint64_t time = 0;
  uint64_t address = 0;
  uint64_t requested = 0;
  uint64_t size = 0;

  bool operator==(const Event&) const = default;
};

// Frees name their block by address alone.
constexpr bool has_details(EventKind kind) { return kind != EventKind::FREE && kind != EventKind::FREE_REQUESTED; }

constexpr uint64_t round_up(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace whyoom
