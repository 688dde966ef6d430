#include "analyzer/phases/step_log.h"

#include <utility>

namespace whyoom {

void StepLog::append(std::vector<Step>& steps, const Step& step) const {
  if (step.number == 0) return;
  if ((step.number - 1) % stride_ == 0) return steps.push_back(step);
  steps.back().floor = std::min(steps.back().floor, step.floor);
  steps.back().peak = std::max(steps.back().peak, step.peak);
}

void StepLog::begin_step(uint64_t time, uint64_t live) {
  append(finished_, current_);
  if (finished_.size() == kMostEntries) {
    stride_ *= 2;
    for (const Step& step : std::exchange(finished_, {})) append(finished_, step);
  }
  previous_ = std::exchange(current_, {current_.number + 1, time, live, live});
}

std::vector<Step> StepLog::all() const {
  std::vector<Step> steps = finished_;
  append(steps, current_);
  return steps;
}

}  // namespace whyoom
