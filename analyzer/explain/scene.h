#pragma once

#include "analyzer/store/history.h"
#include "analyzer/symbols/stacks.h"

namespace whyoom {

// What the verdict is about: the failure if there is one, else the peak, whichever moment and device are on show.
struct Scene {
  const History& history;
  Stacks& stacks;
  Moment moment;
  const Replay& state;
  const DeviceReport& device;
  const std::vector<Holder>& holders;
  const std::map<std::string, std::string>& settings;
};

}  // namespace whyoom
