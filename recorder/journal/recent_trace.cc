#include "recorder/journal/recent_trace.h"

namespace whyoom::recorder {
namespace {

using wire::Note;

constexpr size_t kMostCaveats = 256;

// With no id, no journal on disk is taken for the rest of this trace.
std::string without_journal(std::string_view process_note) {
  NoteView note = parse_note(process_note);
  std::string fields(note.fields);
  Fields(fields).add_uint64(wire::Process::journal_id, 0);
  note.body = Note::process;
  note.fields = fields;
  return encode_note(note);
}

}  // namespace

void RecentTrace::restart(std::string_view process_note, std::string_view checkpoint, uint64_t events, uint64_t time,
                          uint64_t journal_end) {
  caveats_.clear();
  chunk_.add_note(without_journal(process_note));
  const std::string start = trace_preamble() + chunk_.finish(0);
  const std::string notes = std::string(lasting_notes()) + notes_before_last_ + notes_since_last_.take();
  memory_.replace({start, notes, checkpoint, events != 0 ? describe_loss(events, time) : ""}, journal_end);
  notes_begin_ = start.size();
  notes_end_ = notes_begin_ + notes.size();
  notes_before_last_.clear();
  last_.reset();
}

void RecentTrace::on_note(NoteView note) {
  if (is_passing(note.body) || note.body == Note::gap || note.body == Note::teardown || note.body == Note::exit) return;
  if (note.body == Note::audit || (note.body == Note::warning && note.time != 0)) {
    if (caveats_.size() < kMostCaveats) caveats_.push_back(encode_note(note));
    return;
  }
  note.time = 0;  // a later trace may have another clock
  notes_since_last_.add(note);
}

void RecentTrace::add_checkpoint(std::string_view checkpoint, uint64_t events, uint64_t time, uint64_t journal_end) {
  if (last_) {
    const std::string_view old = memory_.trace();
    memory_.replace({old.substr(0, notes_end_), notes_before_last_, old.substr(last_->begin, last_->end - last_->begin),
                     describe_loss(last_->events, last_->time), old.substr(last_->end)},
                    journal_end);
    notes_end_ += notes_before_last_.size();
  }
  notes_before_last_ = notes_since_last_.take();
  const size_t begin = memory_.trace().size();
  last_ = {begin, begin + checkpoint.size(), events, time};
  memory_.append(checkpoint, journal_end);
}

std::string RecentTrace::describe_loss(uint64_t events, uint64_t time) {
  chunk_.add_note(
      encode_note(Note::thinned, time, [&](Fields& thinned) { thinned.add_uint64(wire::Thinned::events, events); }));
  for (const std::string& caveat : caveats_) chunk_.add_note(caveat);
  return chunk_.finish(0);
}

}  // namespace whyoom::recorder
