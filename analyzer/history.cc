#include "analyzer/history.h"

namespace whyoom {
namespace {

class Scanner {
 public:
  Scanner(History& history, std::optional<uint64_t> time)
      : history_(history),
        catalog_(*history.catalog),
        replay_(catalog_),
        judge_(catalog_),
        wanted_time_(time.value_or(kNever)) {}

  void scan(size_t index, const trace::Chunk& chunk) {
    at_ = {index, 0};
    if (chunk.has_checkpoint()) {
      history_.checkpoints.push_back(index);
      replay_.load_checkpoint(chunk.checkpoint(), at_);
    }
    auto note = chunk.notes().begin();
    const auto notes_end = chunk.notes().end();
    for_each_event(chunk.events(), [&](const Event& event) {
      for (; note != notes_end && note->position() <= at_.events; ++note) on_note(*note);
      on_event(event);
      return true;
    });
    for (; note != notes_end; ++note) on_note(*note);
    history_.events += at_.events;
  }

  void finish() {
    const Moment last{at_, history_.last_time};
    history_.end = teardown_.value_or(last);
    for (const auto& [ordinal, usage] : replay_.devices()) history_.devices[ordinal].usage = usage;
    for (const auto& [ordinal, device] : catalog_.devices) history_.devices[ordinal];
    history_.refusals = std::move(judge_).finish(history_.ending);
    const TraceFile::Journal journal = history_.file->journal();
    const bool has_its_end =
        journal == TraceFile::Journal::kAbsent
            ? history_.ending.status || history_.ending.signal || history_.ending.launcher_succeeded
            : journal == TraceFile::Journal::kComplete;
    history_.complete = has_its_end && !stopped_;
  }

 private:
  static constexpr uint64_t kNever = ~uint64_t{0};

  void advance_to(uint64_t time) {
    if (time > wanted_time_) {
      history_.at_time = {at_, wanted_time_};
      wanted_time_ = kNever;
    }
    history_.last_time = std::max(history_.last_time, time);
  }

  void on_event(const Event& event) {
    advance_to(event.time);
    ++at_.events;
    replay_.apply(event, at_);
    if (judge_.undecided() && event.kind == EventKind::ALLOC) judge_.on_allocation(event, catalog_.heaps[event.heap]);
  }

  void on_note(const trace::Note& note) {
    using trace::Note;
    if (catalog_.add(note)) return;
    advance_to(note.time());
    switch (note.body_case()) {
      case Note::kRefusal: {
        const trace::Heap& heap = catalog_.heaps[note.refusal().heap()];
        return judge_.on_refusal({note.refusal(), {at_, note.time()}, heap.device(), is_pool(heap)});
      }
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
        [[fallthrough]];
      default:
        return history_.notes.push_back({{at_, note.time()}, note});
    }
  }

  void on_sample(const trace::Sample& sample, uint64_t time) {
    DeviceSample kept{time,
                      sample.free_bytes(),
                      replay_.device(sample.device()).tracked(),
                      sample.settled(),
                      sample.has_context(),
                      sample.has_processes(),
                      {}};
    for (int index = 0; index < std::min(sample.pid_size(), sample.process_bytes_size()); ++index) {
      kept.processes.push_back({sample.pid(index), sample.process_bytes(index)});
    }
    history_.devices[sample.device()].samples.push_back(std::move(kept));
  }

  void on_exit(const trace::Exit& exit) {
    Ending& ending = history_.ending;
    if (exit.of_launcher()) {
      ending.launcher_succeeded = exit.status() == 0 && exit.signal() == 0;
      return;
    }
    ending.signal = exit.signal() != 0 ? std::optional(exit.signal()) : std::nullopt;
    ending.status = exit.signal() == 0 ? std::optional(exit.status()) : std::nullopt;
  }

  History& history_;
  Catalog& catalog_;
  Replay replay_;
  SurvivalJudge judge_;
  Position at_;
  uint64_t wanted_time_;
  std::optional<Moment> teardown_;
  bool stopped_ = false;
};

}  // namespace

History read_history(std::unique_ptr<TraceFile> file, std::optional<uint64_t> time) {
  History history;
  history.file = std::move(file);
  history.catalog = std::make_unique<Catalog>();
  Scanner scanner(history, time);
  trace::Chunk chunk;
  for (size_t index = 0; index < history.file->chunk_count(); ++index) {
    history.file->read_chunk(index, chunk);
    try {
      scanner.scan(index, chunk);
    } catch (const InputError& error) {
      throw InputError(history.file->path().string() + ": " + error.what());
    }
  }
  scanner.finish();
  return history;
}

}  // namespace whyoom
