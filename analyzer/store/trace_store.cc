#include "analyzer/store/trace_store.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "analyzer/store/process_peak.h"
#include "trace_format/files.h"
#include "trace_format/progress.h"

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

}  // namespace

// The first pass, which fills the store.
class TraceStore::Scanner {
 public:
  Scanner(TraceStore& store, std::optional<uint64_t> time)
      : store_(store), catalog_(store.catalog), wanted_time_(time.value_or(UINT64_MAX)) {}

  void on_chunk(const TraceChunk& chunk, Position start) {
    at_ = start;
    if (!chunk.checkpoint()) return;
    store_.checkpoints.push_back(start.chunk);
    replay_.load_checkpoint(*chunk.checkpoint(), start);
    peaks_.on_checkpoint(start);
  }

  void on_event(const Event& event, Position after) {
    advance_to(event.time);
    at_ = after;
    ++store_.events;
    peaks_.before_event(event, after);
    const uint64_t live = replay_.apply(event, after);
    peaks_.after_event(event, live, after);
    // A sample from before an attach listed a pool counts that pool as someone else's.
    if ((event.kind == EventKind::SEGMENT_ALLOC || event.kind == EventKind::SEGMENT_MAP) &&
        catalog_.process.missed_driver_blocks() && replay_.is_baseline(event.site)) [[unlikely]] {
      store_.devices[catalog_.heaps[event.heap].device()].samples.clear();
    }
    if (episodes_.undecided() && event.kind == EventKind::ALLOC) episodes_.on_allocation(event);
    store_.census.add(event);
  }

  void on_note(const trace::Note& note, Position) {
    using trace::Note;
    if (catalog_.add(note)) return;
    advance_to(note.time());
    switch (note.body_case()) {
      case Note::kRefusal: {
        const trace::Heap& heap = catalog_.heaps[note.refusal().heap()];
        last_refusal_ = {note.refusal(), {at_, note.time()}, heap.device(), is_pool(heap)};
        return episodes_.on_refusal(last_refusal_, replay_.device(heap.device()).main().current.requested);
      }
      case Note::kKeptMoment:
        return on_kept_moment(note.kept_moment(), note.time());
      case Note::kThinned:
        return on_thinned(note.thinned(), note.time());
      case Note::kSample:
        return on_sample(note.sample(), note.time());
      case Note::kSetting:
        return store_.settings.push_back({store_.last_time, note.setting()});
      case Note::kContext:
        store_.devices[note.context().device()].contexts_created += !note.context().destroyed();
        return;
      case Note::kCodeLoad:
        ++store_.devices[note.code_load().device()].modules_loaded;
        return;
      case Note::kAudit:
        store_.audits.emplace(note.audit().heap(), note.audit());
        return;
      case Note::kGap:
        store_.coverage.lost_events += note.gap().lost_events();
        stopped_ |= note.gap().recording_stopped();
        return;
      case Note::kWarning:
        store_.warnings.insert(note.warning().text());
        return;
      case Note::kTeardown:
        teardown_ = {at_, note.time()};
        store_.ending.exception_types.assign(note.teardown().exception().begin(), note.teardown().exception().end());
        return;
      case Note::kExit:
        return on_exit(note.exit());
      case Note::kStep:
        episodes_.on_run();
        return store_.census.begin_run();
      default:
        return store_.notes.push_back({{at_, note.time()}, note});
    }
  }

  void sum_up() {
    replay_.measure_unbacked();
    store_.end = teardown_.value_or(Moment{at_, store_.last_time});
    for (const auto& [ordinal, usage] : replay_.devices()) {
      DeviceHistory& device = store_.devices[ordinal];
      device.usage = usage;
      std::tie(device.process_peak, device.peak) = peaks_.result(ordinal);
    }
    for (const auto& [ordinal, device] : catalog_.devices) store_.devices[ordinal];
    store_.measure_coverage(has_its_end() && !stopped_);
    store_.refusals =
        Episodes(episodes_).finish(store_.ending, [&](uint32_t site) { return store_.stacks().marks(site); });
    store_.refusals.survived_count += removed_refusals_;
  }

  const Replay& state() const { return replay_; }

 private:
  bool has_its_end() const {
    const TraceFile::Journal journal = store_.file->journal();
    if (journal != TraceFile::Journal::kAbsent) return journal == TraceFile::Journal::kComplete;
    // An importer marks a missing end with a Gap. What it adds to a recording says nothing of that one's end.
    return saw_exit_ || (!catalog_.imports.empty() && store_.file->process().journal_id() == 0);
  }

  void advance_to(uint64_t time) {
    if (time > wanted_time_) store_.at_time = {at_, std::exchange(wanted_time_, UINT64_MAX)};
    store_.last_time = std::max(store_.last_time, time);
  }

  void on_kept_moment(const trace::KeptMoment& kept, uint64_t time) {
    constexpr uint64_t kMostRepeatsJudged = 1 << 16;
    const uint64_t judged = std::min(kept.repeats(), kMostRepeatsJudged);
    for (uint64_t repeat = 0; repeat < judged; ++repeat) episodes_.on_refusal(last_refusal_, 0);
    removed_refusals_ += kept.repeats() - judged;
    replay_.date_peaks(at_, time);
    for (const Event& event : aftermath_of(kept)) episodes_.on_allocation(event, true);
  }

  void on_thinned(const trace::Thinned& thinned, uint64_t time) {
    if (store_.at_time) throw AnalysisError({"error.time_removed", time});
    const Position since{store_.checkpoints.empty() ? at_.chunk : store_.checkpoints.back(), 0};
    store_.thinned = {{since, time},        thinned.events(),      thinned.survived_refusals(),
                      thinned.summarised(), thinned.interval_us(), {}};
    removed_refusals_ += thinned.survived_refusals();
    for (const trace::PastUsage& past : thinned.usage()) replay_.add_past(past);
    for (const trace::PastUsage& past : thinned.usage()) {
      const trace::Layer main = replay_.device(past.device()).pool.seen ? trace::POOL_LAYER : trace::DRIVER_LAYER;
      if (past.layer() == main) store_.thinned->timeline[past.device()] = coarse_points(past, thinned.interval_us());
    }
  }

  void on_sample(const trace::Sample& sample, uint64_t time) {
    replay_.measure_unbacked();
    const DeviceUsage& usage = replay_.device(sample.device());
    DeviceSample& kept = store_.devices[sample.device()].samples.emplace_back(
        time, sample.free_bytes(), sample.has_tracked_bytes() ? sample.tracked_bytes() : usage.tracked(),
        sample.settled(), sample.has_context(), sample.has_processes());
    kept.managed = usage.managed.current.requested;
    if (sample.has_card_free_bytes() && sample.card_free_bytes() > sample.free_bytes() + kDriverSlack)
      kept.quota_left = std::exchange(kept.free_bytes, sample.card_free_bytes());
    for (const auto [pid, bytes] : std::views::zip(sample.pid(), sample.process_bytes()))
      kept.processes.push_back({pid, bytes, std::ranges::contains(sample.related_pid(), pid)});
  }

  void on_exit(const trace::Exit& exit) {
    Ending& ending = store_.ending;
    saw_exit_ = true;
    if (exit.signal() == kUnknownEnding) return;
    if (exit.detached()) {
      ending.detached = true;
    } else if (exit.of_launcher()) {
      ending.launcher_succeeded = exit.status() == 0 && exit.signal() == 0;
    } else {
      ending.signal = only_if(exit.signal() != 0, exit.signal());
      ending.status = only_if(exit.signal() == 0, exit.status());
    }
  }

  TraceStore& store_;
  Catalog& catalog_;
  Replay replay_{catalog_};
  ProcessPeaks peaks_{catalog_, replay_};
  Episodes episodes_{store_.census};
  RefusalAt last_refusal_;
  uint64_t removed_refusals_ = 0;
  Position at_;
  uint64_t wanted_time_;
  std::optional<Moment> teardown_;
  bool stopped_ = false;
  bool saw_exit_ = false;
};

TraceStore::TraceStore(std::unique_ptr<TraceFile> file, std::optional<uint64_t> time, uint64_t cache_bytes)
    : file(std::move(file)), scanner_(std::make_unique<Scanner>(*this, time)), cache_room_(cache_bytes) {
  scan();
  scanner_.reset();
}

TraceStore::TraceStore(const std::filesystem::path& path)
    : file(std::make_unique<TraceFile>(path)), scanner_(std::make_unique<Scanner>(*this, std::nullopt)) {}

TraceStore::~TraceStore() = default;

void TraceStore::catch_up(bool last) {
  file->follow(last);
  scan();
}

const Replay& TraceStore::latest_state() const { return scanner_->state(); }

void TraceStore::scan() {
  constexpr uint64_t kBytesPerNote = 256;  // roughly, once it is parsed
  std::unique_ptr<TraceChunk> chunk;
  for (; scanned_ < file->chunk_count(); ++scanned_) {
    if (!chunk) chunk = std::make_unique<TraceChunk>();
    file->read_chunk(scanned_, *chunk);
    try {
      walk_chunk(*chunk, scanned_, kEnd, *scanner_);
    } catch (const AnalysisError& error) {
      throw AnalysisError({"error.in_file", file->path().native(), error.message});
    }
    cache_room_ = less(cache_room_, chunk->bytes().size() + chunk->notes().size() * kBytesPerNote);
    if (cache_room_ != 0) cache_.push_back(std::exchange(chunk, nullptr));
  }
  scanner_->sum_up();
}

const TraceChunk& TraceStore::chunk(size_t index, TraceChunk& spare) const {
  progress::set(index, scanned_);
  if (index < cache_.size()) return *cache_[index];
  file->read_chunk(index, spare);
  return spare;
}

Replay TraceStore::replay_to(Position position) const {
  struct {
    Replay replay;
    void on_chunk(const TraceChunk& chunk, Position start) {
      if (chunk.checkpoint()) replay.load_checkpoint(*chunk.checkpoint(), start);
    }
    void on_event(const Event& event, Position after) { replay.apply(event, after); }
  } visitor{Replay(catalog)};
  const auto later = std::ranges::upper_bound(checkpoints, position.chunk);
  walk(visitor, position, later == checkpoints.begin() ? 0 : later[-1]);
  visitor.replay.measure_unbacked();
  return std::move(visitor.replay);
}

Stacks& TraceStore::stacks() const {
  if (!stacks_) stacks_ = std::make_unique<Stacks>(catalog);
  return *stacks_;
}

const DeviceHistory& TraceStore::device(int ordinal) const {
  static const DeviceHistory unused;
  const auto found = devices.find(ordinal);
  return found != devices.end() ? found->second : unused;
}

const trace::Statement* TraceStore::statement(int device) const {
  for (const auto& [moment, note] : notes) {
    if (note.has_statement() && note.statement().device() == device) return &note.statement();
  }
  return nullptr;
}

std::map<std::string, std::string> TraceStore::settings_at(uint64_t time) const {
  std::map<std::string, std::string> in_force;
  for (const auto& [since, setting] : settings) {
    if (since <= time) in_force[setting.name()] = setting.value();
  }
  std::erase_if(in_force, [](const auto& setting) { return setting.second.empty(); });
  return in_force;
}

}  // namespace whyoom
