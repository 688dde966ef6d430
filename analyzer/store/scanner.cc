#include "analyzer/store/scanner.h"

#include <fmt/core.h>

#include <utility>
#include "analyzer/phases/watch.h"
#include "analyzer/units.h"
#include "trace_format/journal.h"

namespace whyoom {
namespace {

// Leaves out the time before the device was first used, or before the recording began.
std::vector<CoarsePoint> coarse_points(const trace::PastUsage& past, uint64_t interval_us) {
  std::vector<CoarsePoint> points;
  const int count = std::min({past.least_requested_size(), past.most_requested_size(), past.most_reserved_size()});
  for (int index = 0; index < count; ++index) {
    if (points.empty() && past.most_requested(index) == 0 && past.most_reserved(index) == 0) continue;
    points.push_back(
        {index * interval_us, past.least_requested(index), past.most_requested(index), past.most_reserved(index)});
  }
  return points;
}

std::string describe_thinning(const trace::Thinned& thinned, uint64_t time) {
  const std::string part = fmt::format("first {} ({})", format_duration(time), format_count(thinned.events(), "event"));
  if (!thinned.summarised()) {
    return fmt::format(
        "This input lacks the {}. Live blocks are exact, but peaks, counts and refusals are only those since then.",
        part);
  }
  std::string text = fmt::format(
      "To stay within --max-size, the {} were thinned to peaks, failures and a coarse timeline. Live blocks "
      "are exact.",
      part);
  if (thinned.survived_refusals() != 0) {
    text += fmt::format(" Of {} there, only the count is left.",
                        format_count(thinned.survived_refusals(), "survived refusal"));
  }
  return text;
}

}  // namespace

History empty_history(std::unique_ptr<TraceFile> file) {
  History history;
  history.file = std::move(file);
  history.catalog = std::make_unique<Catalog>();
  history.census = std::make_shared<Census>(*history.catalog);
  return history;
}

Scanner::Scanner(History& history, std::optional<uint64_t> time, GrowthWatch* growth)
    : history_(history),
      catalog_(*history.catalog),
      growth_(growth),
      replay_(catalog_),
      judge_(catalog_),
      wanted_time_(time.value_or(kNever)) {}

void Scanner::scan_new_chunks() {
  TraceChunk chunk;
  for (; next_chunk_ < history_.file->chunk_count(); ++next_chunk_) {
    history_.file->read_chunk(next_chunk_, chunk);
    try {
      scan(next_chunk_, chunk);
    } catch (const InputError& error) {
      throw InputError(history_.file->path().string() + ": " + error.what());
    }
  }
  sum_up();
}

void Scanner::scan(size_t index, const TraceChunk& chunk) {
  at_ = {index, 0};
  if (chunk.checkpoint()) {
    history_.checkpoints.push_back(index);
    replay_.load_checkpoint(*chunk.checkpoint(), at_);
  }
  auto note = chunk.notes().begin();
  const auto notes_end = chunk.notes().end();
  chunk.events().for_each([&](const Event& event) {
    for (; note != notes_end && note->position() <= at_.events; ++note) on_note(*note);
    on_event(event);
    return true;
  });
  for (; note != notes_end; ++note) on_note(*note);
  history_.events += at_.events;
}

void Scanner::sum_up() {
  replay_.measure_unbacked();
  const Moment last{at_, history_.last_time};
  history_.end = teardown_.value_or(last);
  for (const auto& [ordinal, usage] : replay_.devices()) history_.devices[ordinal].usage = usage;
  for (const auto& [ordinal, device] : catalog_.devices) history_.devices[ordinal];
  history_.refusals = SurvivalJudge(judge_).finish(history_.ending);
  history_.refusals.survived_count += removed_refusals_;
  history_.complete = has_its_end() && !stopped_;
}

bool Scanner::has_its_end() const {
  const TraceFile::Journal journal = history_.file->journal();
  if (journal != TraceFile::Journal::kAbsent) return journal == TraceFile::Journal::kComplete;
  // An importer marks a missing end with a Gap. What it adds to a recording says nothing of that one's end.
  if (!catalog_.imports.empty() && history_.file->process().journal_id() == 0) return true;
  return saw_exit_;
}

inline void Scanner::advance_to(uint64_t time) {
  if (time > wanted_time_) {
    history_.at_time = {at_, wanted_time_};
    wanted_time_ = kNever;
  }
  history_.last_time = std::max(history_.last_time, time);
}

inline void Scanner::on_event(const Event& event) {
  advance_to(event.time);
  ++at_.events;
  const uint64_t live = replay_.apply(event, at_);
  // A sample from before an attach listed a pool counts that pool as someone else's.
  if ((event.kind == EventKind::SEGMENT_ALLOC || event.kind == EventKind::SEGMENT_MAP) &&
      catalog_.process.missed_driver_blocks() && replay_.is_baseline(event.site)) [[unlikely]] {
    history_.devices[catalog_.heaps[event.heap].device()].samples.clear();
  }
  history_.census->add(event);
  if (growth_ != nullptr) growth_->add(event, live);
  if (judge_.undecided() && event.kind == EventKind::ALLOC) judge_.on_allocation(event, catalog_.heaps[event.heap]);
}

void Scanner::on_note(const trace::Note& note) {
  using trace::Note;
  if (catalog_.add(note)) return;
  advance_to(note.time());
  switch (note.body_case()) {
    case Note::kRefusal: {
      const trace::Heap& heap = catalog_.heaps[note.refusal().heap()];
      last_refusal_ = {note.refusal(), {at_, note.time()}, heap.device(), is_pool(heap)};
      return judge_.on_refusal(last_refusal_);
    }
    case Note::kKeptMoment:
      return on_kept_moment(note.kept_moment(), note.time());
    case Note::kThinned:
      return on_thinned(note.thinned(), note.time());
    case Note::kSample:
      return on_sample(note.sample(), note.time());
    case Note::kSetting:
      return history_.settings.push_back({history_.last_time, note.setting()});
    case Note::kContext:
      history_.devices[note.context().device()].contexts_created += !note.context().destroyed();
      return;
    case Note::kCodeLoad:
      ++history_.devices[note.code_load().device()].modules_loaded;
      return;
    case Note::kAudit:
      history_.audits.emplace(note.audit().heap(), note.audit());
      return;
    case Note::kGap:
      history_.lost_events += note.gap().lost_events();
      stopped_ |= note.gap().recording_stopped();
      return;
    case Note::kWarning:
      history_.warnings.insert(note.warning().text());
      return;
    case Note::kTeardown:
      teardown_ = {at_, note.time()};
      history_.ending.exception_types.assign(note.teardown().exception().begin(), note.teardown().exception().end());
      return;
    case Note::kExit:
      return on_exit(note.exit());
    case Note::kStep:
      judge_.on_step();
      history_.census->begin_run();
      if (growth_ != nullptr) growth_->begin_run();
      [[fallthrough]];
    default:
      return history_.notes.push_back({{at_, note.time()}, note});
  }
}

void Scanner::on_kept_moment(const trace::KeptMoment& kept, uint64_t time) {
  constexpr uint64_t kMostRepeatsJudged = 1 << 16;
  const uint64_t judged = std::min(kept.repeats(), kMostRepeatsJudged);
  for (uint64_t repeat = 0; repeat < judged; ++repeat) judge_.on_refusal(last_refusal_);
  removed_refusals_ += kept.repeats() - judged;
  replay_.date_peaks(at_, time);
  for (const Event& event : aftermath_of(kept)) judge_.on_allocation(event, catalog_.heaps[event.heap]);
}

void Scanner::on_thinned(const trace::Thinned& thinned, uint64_t time) {
  if (history_.at_time) {
    throw InputError(fmt::format("the events before {} were removed; choose a later time, or peak or failure",
                                 format_duration(time)));
  }
  const Position since{history_.checkpoints.empty() ? at_.chunk : history_.checkpoints.back(), 0};
  Thinning thinning{{since, time}, thinned.events(), thinned.summarised(), thinned.interval_us(), {}};
  removed_refusals_ += thinned.survived_refusals();
  for (const trace::PastUsage& past : thinned.usage()) replay_.add_past(past);
  for (const trace::PastUsage& past : thinned.usage()) {
    const trace::Layer main = replay_.device(past.device()).pool.seen ? trace::POOL_LAYER : trace::DRIVER_LAYER;
    if (past.layer() == main) thinning.timeline[past.device()] = coarse_points(past, thinned.interval_us());
  }
  history_.thinned = std::move(thinning);
  history_.warnings.insert(describe_thinning(thinned, time));
}

void Scanner::on_sample(const trace::Sample& sample, uint64_t time) {
  replay_.measure_unbacked();
  DeviceSample kept{time,
                    sample.free_bytes(),
                    sample.has_tracked_bytes() ? sample.tracked_bytes() : replay_.device(sample.device()).tracked(),
                    sample.settled(),
                    sample.has_context(),
                    sample.has_processes(),
                    {}};
  kept.managed = replay_.device(sample.device()).managed.current.requested;
  if (sample.has_card_free_bytes() && sample.card_free_bytes() > sample.free_bytes() + kDriverOverhead) {
    kept.quota_left = std::exchange(kept.free_bytes, sample.card_free_bytes());
  }
  for (int index = 0; index < std::min(sample.pid_size(), sample.process_bytes_size()); ++index) {
    kept.processes.push_back({sample.pid(index), sample.process_bytes(index)});
  }
  history_.devices[sample.device()].samples.push_back(std::move(kept));
}

void Scanner::on_exit(const trace::Exit& exit) {
  Ending& ending = history_.ending;
  saw_exit_ = true;
  if (exit.signal() == kUnknownEnding) return;
  if (exit.detached()) {
    ending.detached = true;
    return;
  }
  if (exit.of_launcher()) {
    ending.launcher_succeeded = exit.status() == 0 && exit.signal() == 0;
    return;
  }
  ending.signal = exit.signal() != 0 ? std::optional(exit.signal()) : std::nullopt;
  ending.status = exit.signal() == 0 ? std::optional(exit.status()) : std::nullopt;
}

}  // namespace whyoom
