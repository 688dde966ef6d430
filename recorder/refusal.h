#pragma once

#include <cstdint>
#include <optional>

#include "trace_format/event.h"

namespace whyoom::recorder {

// trace.proto describes the fields.
struct Refusal {
  int device = kHost;
  uint16_t heap = 0;
  std::optional<uint64_t> requested;
  uint64_t growth = 0;
  uint32_t site = 0;
  uint32_t tensor = 0;
  uint32_t lane = 0;
  uint32_t thread = 0;
  const char* call = "";
  uint32_t error = 0;
  bool inside_pool = false;
  uint64_t limit = 0;
  bool harmless = false;
};

// Samples the device first and writes the trace out afterwards, unless a pool may still retry.
void record_refusal(const Refusal& refusal);

}  // namespace whyoom::recorder
