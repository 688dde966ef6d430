#include "viewer/export/changes.h"

#include <algorithm>

#include "analyzer/store/trace_store.h"

namespace whyoom {
namespace {

// Whether `table` already has what `event`, a row of a checkpoint, would add.
bool has(const LiveTable& table, const Event& event) {
  if (event.heap >= table.heaps().size()) return false;
  const HeapState& heap = table.heaps()[event.heap];
  const Block* block = table.find(event.heap, event.address);
  switch (event.kind) {
    case EventKind::ALLOC:
      return block != nullptr && block->time == event.time && block->size == event.size && block->site == event.site;
    case EventKind::FREE_REQUESTED:
      return block != nullptr && block->waiting;
    case EventKind::MAP:
      return block != nullptr && block->mapped_at == event.requested;
    case EventKind::RESERVE:
      return heap.totals().reserved == event.size;
    default:
      const auto segment = heap.segments().find(event.address);
      return segment != heap.segments().end() && segment->second.size == event.size;
  }
}

class Changes {
 public:
  Changes(const TraceStore& store, const ChangeVisitor& visitor) : visitor_(visitor), replay_(store.catalog) {}

  void on_chunk(const TraceChunk& chunk, Position start) {
    if (!chunk.checkpoint()) return;
    LiveTable wanted;
    chunk.checkpoint()->for_each([&](const Event& event) {
      wanted[event.heap].apply(event);
      return true;
    });
    std::vector<Event> held = replay_.table().checkpoint();
    // In reverse, so that blocks go before their segments.
    for (auto event = held.rbegin(); event != held.rend(); ++event) {
      const EventKind opposite = event->kind == EventKind::ALLOC           ? EventKind::FREE
                                 : event->kind == EventKind::SEGMENT_ALLOC ? EventKind::SEGMENT_FREE
                                 : event->kind == EventKind::SEGMENT_MAP   ? EventKind::SEGMENT_UNMAP
                                                                           : EventKind::NO_EVENT;
      if (opposite == EventKind::NO_EVENT || has(wanted, *event)) continue;
      event->kind = opposite;
      event->time = clock_;
      on_event(*event, start);
    }
    for (Event event : wanted.checkpoint()) {
      if (has(replay_.table(), event)) continue;
      // A block keeps its own time, by which the next checkpoint is compared.
      replay_.apply(event, start);
      event.time = clock_ = std::max(clock_, event.time);
      visitor_.on_event(event, replay_);
    }
  }

  void on_event(Event event, Position after) {
    clock_ = std::max(clock_, event.time);
    const Block* old = event.kind == EventKind::ALLOC || !has_details(event.kind)
                           ? replay_.table().find(event.heap, event.address)
                           : nullptr;
    if (event.kind == EventKind::ALLOC && old != nullptr) {
      on_event({.kind = EventKind::FREE, .heap = event.heap, .time = event.time, .address = event.address}, after);
    } else if (!has_details(event.kind)) {
      if (old == nullptr || (old->waiting && event.kind == EventKind::FREE_REQUESTED)) return;
      event = {event.kind,  event.heap, old->site,     old->tensor,    old->lane,
               old->thread, event.time, event.address, old->requested, old->size};
    }
    replay_.apply(event, after);
    visitor_.on_event(event, replay_);
  }

  void on_note(const trace::Note& note, Position at) {
    if (note.has_refusal()) visitor_.on_refusal(note.refusal(), {at, note.time()}, replay_);
  }

  Replay finish() && { return std::move(replay_); }

 private:
  const ChangeVisitor& visitor_;
  Replay replay_;
  uint64_t clock_ = 0;
};

}  // namespace

Replay for_each_change(const TraceStore& store, Position until, const ChangeVisitor& visitor) {
  Changes changes(store, visitor);
  store.walk(changes, until);
  return std::move(changes).finish();
}

}  // namespace whyoom
