#include "recorder/thinning/thinner.h"

#include "recorder/thinning/survey.h"

namespace whyoom::recorder {
namespace {

// Rebuilds the live blocks at places that come in order, each from the nearest checkpoint or the place before.
class Rewinder {
 public:
  Rewinder(ChunkStream& stream, const ThinningOrder& order) : stream_(stream), order_(order) {}

  const LiveTable& state_at(const KeptMoment& moment) {
    if (moment.replay_from > at_.chunk) at_ = {moment.replay_from, 0, 0};
    for (;; order_.pause()) {
      const StoredChunk& chunk = stream_.read(at_.chunk);
      if (chunk.has_checkpoint && at_.events == 0) {
        table_.clear();
        for (const Event& event : chunk.checkpoint) table_[event.heap].apply(event);
      }
      const bool arrives = at_.chunk == moment.place.chunk;
      for (; at_.events < (arrives ? moment.place.events : chunk.events.size()); ++at_.events) {
        table_[chunk.events[at_.events].heap].apply(chunk.events[at_.events]);
      }
      if (arrives) return table_;
      at_ = {chunk.offset + chunk.bytes, 0, 0};
    }
  }

 private:
  ChunkStream& stream_;
  const ThinningOrder& order_;
  Place at_{trace_preamble().size(), 0, 0};
  LiveTable table_;
};

void write_moments(const Survey::Kept& kept, ChunkStream& stream, const ThinningOrder& order) {
  ChunkWriter chunk;
  auto note = kept.notes.begin();
  const auto write_notes_up_to = [&](Place place) {
    for (; note != kept.notes.end() && note->first <= place; ++note) chunk.add_note(note->second);
    if (!chunk.empty()) order.write(chunk.finish(0));
  };
  Rewinder rewinder(stream, order);
  for (const auto& [place, moment] : kept.moments) {
    write_notes_up_to(place);
    if (!moment.note.empty()) chunk.add_note(moment.note);
    chunk.add_note(encode_note(wire::Note::kept_moment, moment.time, [repeats = moment.repeats](Fields& fields) {
      fields.add_uint64(wire::KeptMoment::repeats, repeats);
    }));
    order.write(chunk.checkpoint(rewinder.state_at(moment).checkpoint(), 0));
    order.pause();
  }
  write_notes_up_to({order.end, 0, 0});
}

}  // namespace

uint64_t thin_start_of_trace(const ThinningOrder& order) {
  const uint64_t share = order.target / 3;  // for definitions, and again for moments
  order.write(trace_preamble());
  ChunkStream stream(order.trace);
  NoteKeeper lasting(share);
  Survey survey(lasting);
  uint64_t offset = trace_preamble().size();
  uint64_t journal_end = 0;
  const auto projected_bytes = [&] {
    return lasting.bytes_used() + std::min(survey.moment_bytes(), share) + (order.end - offset);
  };
  for (; offset < order.end && (offset < order.least_cut || projected_bytes() > order.target); order.pause()) {
    const StoredChunk& chunk = stream.read(offset);
    survey.scan(chunk);
    offset += chunk.bytes;
    journal_end = chunk.journal_end;
    order.write(lasting.take_packed());
  }
  order.write(lasting.take());
  write_moments(survey.choose(share), stream, order);

  ChunkWriter chunk;
  chunk.add_note(survey.summary_note());
  order.write(chunk.checkpoint(survey.table().checkpoint(), journal_end));
  return offset;
}

}  // namespace whyoom::recorder
