#pragma once

#include "analyzer/store/history.h"

namespace whyoom {

// The state at the moment of a failure.
struct FailureScene {
  const RefusedRequest& request;
  const DeviceReport& device;
  const std::vector<Holder>& holders;
  const std::map<std::string, std::string>& settings;
  bool pool_hidden;            // a framework's pool is there, but is not followed
  const DeviceReport* sharer;  // for a failure on the host, the integrated GPU that shares its memory
  bool one_moment = false;     // the input has no history
  bool missed_blocks = false;  // driver blocks from before an attach count as context
};

// By arithmetic alone. docs/causes.md gives the rules.
Verdict judge_failure(const FailureScene& scene);
Verdict judge_no_failure(const History& history);

}  // namespace whyoom
