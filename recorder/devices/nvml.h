// NVML tells who else is on a card. It is optional.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include "recorder/devices/driver.h"

namespace whyoom::recorder {

struct CardUse {
  uint64_t free_bytes = 0;
  bool has_processes = false;
  std::vector<uint32_t> pids;
  std::vector<uint64_t> process_bytes;
};

void load_nvml();
// This can take seconds.
void initialise_nvml();
// Nothing, unless NVML is initialised and knows the card.
std::optional<CardUse> query_nvml(const DeviceIdentity& device);

}  // namespace whyoom::recorder
