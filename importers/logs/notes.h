// Turns a failure into the notes of a trace.
#pragma once

#include "importers/logs/failure.h"

namespace whyoom::importers::logs {

// GPU 0 stands in for one that the log does not name.
inline int device_of(const Failure& failure) { return failure.device.value_or(0); }
inline bool by_pool(const Failure& failure) { return failure.evidence == Evidence::kPool; }

uint16_t add_heap(TraceBuilder& builder, const Failure& failure);
// `card` is what is known of it already.
void add_card(TraceBuilder& builder, const Failure& failure, trace::Device card = {});
void add_statement(TraceBuilder& builder, const Failure& failure, uint64_t time);
void add_refusal(TraceBuilder& builder, const Failure& failure, uint16_t heap, uint64_t time);

}  // namespace whyoom::importers::logs
