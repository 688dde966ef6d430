#pragma once

#include "analyzer/store/history.h"

namespace whyoom {

// Where the unbroken events begin.
inline size_t first_itemised_chunk(const History& history) {
  return history.thinned ? history.thinned->since.position.chunk : 0;
}

// Walks a trace in order, up to `until`. The visitor has:
//   on_chunk(const TraceChunk&, Position start)
//   on_event(const Event&, Position after)
//   on_note(const trace::Note&, Position at)
template <class Visitor>
void sweep(const History& history, Visitor& visitor, Position until = {SIZE_MAX, 0}) {
  TraceChunk chunk;
  for (Position at; at.chunk <= until.chunk && at.chunk < history.file->chunk_count(); at = {at.chunk + 1, 0}) {
    history.file->read_chunk(at.chunk, chunk);
    visitor.on_chunk(chunk, at);
    auto note = chunk.notes().begin();
    const auto notes_end = chunk.notes().end();
    const bool whole = chunk.events().for_each([&](const Event& event) {
      for (; note != notes_end && note->position() <= at.events; ++note) visitor.on_note(*note, at);
      if (at == until) return false;
      ++at.events;
      visitor.on_event(event, at);
      return true;
    });
    for (; whole && note != notes_end; ++note) visitor.on_note(*note, at);
  }
}

}  // namespace whyoom
