#pragma once

#include "analyzer/monitor.h"
#include "viewer/text/page.h"

namespace whyoom {

struct TopView {
  std::vector<const ProcessNow*> processes;  // by rank
  const ProcessNow* process = nullptr;       // the one shown in full
  const DeviceNow* device = nullptr;
  std::vector<Holder> holders;
};

std::string render_top(const TopView& view, const TextStyle& style);

}  // namespace whyoom
