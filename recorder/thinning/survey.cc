#include "recorder/thinning/survey.h"

#include <utility>

#include "trace_format/columns.h"

namespace whyoom::recorder {
namespace {

using wire::Note;

constexpr size_t kMostPolicies = 1024;
constexpr size_t kLeastRefusals = 3;
constexpr uint64_t kBytesPerBlock = 12;  // in a checkpoint; most take a third of this
constexpr uint64_t kBytesPerMoment = 2048;

}  // namespace

void Survey::scan(const StoredChunk& chunk) {
  if (chunk.has_checkpoint) usage_.load_checkpoint(chunk.checkpoint, chunk.offset);
  Place at{chunk.offset, 0, 0};
  const auto apply_up_to = [&](size_t count) {
    while (at.events < std::min(count, chunk.events.size())) {
      const Event& event = chunk.events[at.events++];
      on_event(event, at);
    }
  };
  for (uint32_t index = 0; index < chunk.notes.size(); ++index) {
    apply_up_to(chunk.notes[index].position);
    on_note(chunk.notes[index], {at.chunk, at.events, index + 1});
  }
  apply_up_to(chunk.events.size());
  events_ += chunk.events.size();
  most_blocks_ = std::max(most_blocks_, usage_.table().block_count());
}

void Survey::on_event(const Event& event, Place after) {
  last_time_ = std::max(last_time_, event.time);
  usage_.apply(event, after);
  if (refusals_.wants_allocations() && event.kind == EventKind::ALLOC) {
    refusals_.on_allocation(event, after, usage_.heap(event.heap));
  }
}

KeptMoment Survey::moment_at(const NoteView& note, Place place) const {
  return {place, usage_.last_checkpoint(), note.time, encode_note(note), 0, latest_, {}};
}

void Survey::on_note(const NoteView& note, Place place) {
  last_time_ = std::max(last_time_, note.time);
  switch (note.body) {
    case Note::refusal:
      return refusals_.on_refusal(moment_at(note, place), note.fields, usage_);
    case Note::teardown:
      teardown_ = moment_at(note, place);
      return;
    case Note::kept_moment:
      return on_kept_moment(note, place);
    case Note::thinned:
      events_ += number_in(note.fields, wire::Thinned::events);
      refusals_dropped_before_ = number_in(note.fields, wire::Thinned::survived_refusals);
      return usage_.load_summary(note.fields);
    case Note::gap:
      lost_events_ += number_in(note.fields, wire::Gap::lost_events);
      first_gap_time_ = first_gap_time_.value_or(note.time);
      return;
    case Note::pool_policy:
      if (policies_.size() == kMostPolicies) policies_.erase(policies_.begin() + kMostPolicies / 2);
      return policies_.push_back({place, encode_note(note)});
    default:
      if (is_passing(note.body)) return on_reading(note, place);
      usage_.on_definition(note);
      lasting_.add(note);
  }
}

void Survey::on_kept_moment(const NoteView& note, Place place) {
  refusals_.on_repeats(number_in(note.fields, wire::KeptMoment::repeats));
  std::vector<Event> aftermath;
  Columns(bytes_in(note.fields, wire::KeptMoment::aftermath)).copy_to(aftermath);
  for (const Event& event : aftermath) refusals_.on_allocation(event, place, usage_.heap(event.heap));
  for (auto& [key, gauge] : usage_.gauges()) {
    if (gauge.peak.place == Place{place.chunk, 0, 0}) gauge.peak.time = note.time;
  }
}

void Survey::on_reading(const NoteView& note, Place place) {
  using wire::Sample;
  std::string fields(note.fields);
  Readings::key_type kind{note.body, 0, 0};
  if (note.body == Note::sample) {
    const auto device = static_cast<int>(number_in(fields, Sample::device));
    const auto flag = [&](uint32_t field) { return static_cast<int>(number_in(note.fields, field)); };
    kind = {note.body, device, flag(Sample::has_processes) * 4 + flag(Sample::has_context) * 2 + flag(Sample::settled)};
    if (!protozero::pbf_reader(fields).next(Sample::tracked_bytes)) {
      Fields(fields).add_uint64(Sample::tracked_bytes, usage_.tracked(device));
    }
  }
  if (note.body == Note::step) refusals_.on_step();
  PlacedNote reading{place, encode_note({0, note.time, note.body, fields})};
  for_each_moment([&](KeptMoment& moment) { moment.after.try_emplace(kind, reading); });
  latest_[kind] = std::move(reading);
}

void Survey::for_each_moment(const std::function<void(KeptMoment&)>& visit) {
  for (PastRefusals::Refusal& refusal : refusals_.kept()) visit(refusal.moment);
  if (teardown_) visit(*teardown_);
  for (auto& [key, gauge] : usage_.gauges()) {
    // A peak may move with every event, so it takes its readings only when they are about to change.
    if (std::exchange(gauge.peak_is_new, false)) {
      gauge.peak.before = latest_;
      gauge.peak.after.clear();
    }
    if (gauge.peak_requested != 0) visit(gauge.peak);
  }
}

uint64_t Survey::moment_bytes() {
  const size_t moments = refusals_.kept().size() + usage_.gauges().size() + 1;
  return moments * (most_blocks_ * kBytesPerBlock + kBytesPerMoment);
}

Survey::Kept Survey::choose(uint64_t bytes) {
  while (moment_bytes() > bytes && refusals_.kept().size() > kLeastRefusals) {
    refusals_.keep_at_most(refusals_.kept().size() - 1);
  }
  usage_.advance_to(last_time_);
  Kept kept;
  const auto keep_all = [&](const Readings& readings) {
    for (const auto& [kind, reading] : readings) kept.notes[reading.place] = reading.note;
  };
  for_each_moment([&](KeptMoment& moment) {
    kept.moments.emplace(moment.place, moment);
    keep_all(moment.before);
    keep_all(moment.after);
  });
  keep_all(latest_);
  for (const PlacedNote& policy : policies_) kept.notes[policy.place] = policy.note;
  for (const PastRefusals::Refusal& refusal : refusals_.kept()) {
    for (const PlacedNote& later : refusal.aftermath) kept.notes[later.place] = later.note;
  }
  if (first_gap_time_) {
    kept.notes[{}] = encode_note(Note::gap, *first_gap_time_,
                                 [&](Fields& gap) { gap.add_uint64(wire::Gap::lost_events, lost_events_); });
  }
  return kept;
}

std::string Survey::summary_note() const {
  return encode_note(Note::thinned, last_time_, [&](Fields& thinned) {
    thinned.add_uint64(wire::Thinned::events, events_);
    thinned.add_uint64(wire::Thinned::survived_refusals, refusals_dropped_before_ + refusals_.dropped());
    thinned.add_bool(wire::Thinned::summarised, true);
    usage_.write_summary(thinned);
  });
}

}  // namespace whyoom::recorder
