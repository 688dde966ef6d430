// A trace as an unbroken list of changes, for formats that have no checkpoints.
#pragma once

#include <functional>

#include "analyzer/store/trace_store.h"

namespace whyoom {

struct ChangeVisitor {
  // A free carries the details of its block, and `state` is as the event left it.
  std::function<void(const Event& event, const Replay& state)> on_event;
  std::function<void(const trace::Refusal& refusal, const Moment& moment, const Replay& state)> on_refusal;
};

// Where events are missing, those that lead to the next checkpoint stand in for them. Returns the last state.
Replay for_each_change(const TraceStore& store, Position until, const ChangeVisitor& visitor);

}  // namespace whyoom
