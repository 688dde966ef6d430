#include "analyzer/whatif/steps.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "analyzer/whatif/allocator.h"
#include "analyzer/whatif/lanes.h"
#include "analyzer/whatif/room.h"

namespace whyoom {
namespace {

using Kind = PoolStep::Kind;

constexpr size_t kStepsPerBatch = 1 << 15;
constexpr uint64_t kPage = 2 * kMiB;
// A framework refuses this much without asking its pool.
constexpr uint64_t kAbsurd = uint64_t{1} << 60;

class Interpreter {
 public:
  Interpreter(const RecordedPool& pool, const std::function<bool(Batch&)>& consume)
      : pool_(pool),
        store_(*pool.store),
        consume_(consume),
        usage_(store_.device(pool.device).usage.pool),
        room_(pool),
        changes_(pool.change_times()) {}

  StreamFacts run() && {
    store_.walk(*this, pool_.failure != nullptr ? pool_.failure->moment.position : store_.end.position,
                store_.first_whole_chunk());
    if (pool_.failure != nullptr) {
      on_failure(*pool_.failure);
    } else {
      begin(store_.end.time);
      if (!peak_seen_) add_peak(store_.end.time);
    }
    hand_over();
    facts_.room_is_guessed = room_.is_guessed();
    return facts_;
  }

  void on_chunk(const TraceChunk& chunk, Position) {
    if (!chunk.checkpoint() || begun_) return;
    room_.load_checkpoint(*chunk.checkpoint());
    found_ = {};
    chunk.checkpoint()->for_each([&](const Event& event) {
      if (event.heap == pool_.heap) found_.apply(event);
      return true;
    });
    pending_ = {};
    reserved_ = found_.totals().reserved;
  }

  void on_event(const Event& event, Position after) {
    event.heap == pool_.heap ? on_own_event(event) : room_.on_event(event);
    if (after == usage_.peak_position && pool_.failure == nullptr && begun_) add_peak(event.time);
    if (batch_.steps.size() >= kStepsPerBatch) hand_over();
  }

  void on_note(const trace::Note& note, Position at) {
    if (note.has_refusal()) on_refusal(note.refusal(), {at, note.time()});
  }

  bool done() const { return !wanted_; }

 private:
  struct Live {
    uint32_t slot = 0;
    bool waiting = false;
  };

  // What the pool has done since the last request.
  struct Pending {
    uint64_t released = 0;
    uint64_t grown = 0;
    uint64_t growths = 0;
    uint64_t segment = 0;
    uint64_t granted = 0;
    bool small_released = false;
    bool driver_refused = false;
  };

  void hand_over() {
    wanted_ = wanted_ && consume_(batch_);
    batch_.steps.clear();
    batch_.configs.clear();
    batch_.start = {};
  }

  void on_own_event(const Event& event) {
    if (!begun_ && predates_recording(event)) {
      found_.apply(event);
      pending_ = {};
      reserved_ = found_.totals().reserved;
      return;
    }
    switch (event.kind) {
      case EventKind::ALLOC:
        return on_allocation(event);
      case EventKind::FREE:
      case EventKind::FREE_REQUESTED:
        return on_free(event);
      case EventKind::SEGMENT_ALLOC:
      case EventKind::SEGMENT_MAP:
        return on_growth(event);
      case EventKind::SEGMENT_FREE:
      case EventKind::SEGMENT_UNMAP:
        return on_release(event);
      default:
        return;
    }
  }

  bool predates_recording(const Event& event) {
    if (event.kind != EventKind::ALLOC && event.kind != EventKind::FREE_REQUESTED) return false;
    const Catalog& catalog = store_.catalog;
    const bool nameless = !catalog.labels[catalog.sites[event.site].label()].placeholder().empty();
    if (!nameless && event.time != 0) return false;
    for (const Event& growth : std::exchange(early_growths_, {})) found_.apply(growth);
    return true;
  }

  // Before the first step. A pool that is new has grown once by then at most, for the request in hand.
  void begin(uint64_t time, const Event* request = nullptr) {
    if (std::exchange(begun_, true)) return;
    const bool last_is_for_request = request != nullptr && !early_growths_.empty() &&
                                     request->address - early_growths_.back().address <
                                         (uses_bfc(pool_.framework) ? early_growths_.back().size : 1) &&
                                     early_growths_.back().time != 0;
    pending_ = {};
    if (last_is_for_request) {
      const Event& growth = early_growths_.back();
      pending_ = {.grown = growth.size, .growths = 1, .segment = growth.address, .granted = reserved_};
    }
    for (size_t index = 0; index + last_is_for_request < early_growths_.size(); ++index) {
      found_.apply(early_growths_[index]);
    }
    const uint64_t region = found_.segments().empty() ? pending_.grown : found_.segments().begin()->second.size;
    first_region_ = found_.segments().size() > 1 ? kPage : region;
    seen_expandable_ =
        std::ranges::any_of(found_.segments(), [](const auto& entry) { return entry.second.expandable; }) ||
        (last_is_for_request && early_growths_.back().kind == EventKind::SEGMENT_MAP);
    configure(time);
    if (!found_.segments().empty()) adopt(time);
  }

  void adopt(uint64_t time) {
    Layout& layout = batch_.start;
    for (const auto& [address, segment] : found_.segments()) {
      layout.segments.push_back({address, segment.size, 0, lanes_.number(segment.lane), segment.expandable});
      lanes_.set_region(address, segment.size);
    }
    std::vector<std::pair<uint64_t, Block>> blocks(found_.blocks().begin(), found_.blocks().end());
    std::ranges::sort(blocks, {}, [](const auto& entry) { return std::pair(entry.second.time, entry.first); });
    for (const auto& [address, block] : blocks) {
      live_[address] = {slots_++, block.waiting};
      layout.blocks.push_back({address, block.size, std::min(block.requested, kAbsurd), lanes_.number(block.lane)});
    }
    layout.reserved = found_.totals().reserved;
    add({.kind = Kind::kAdopt, .time = time, .room = room_.at(time, reserved_)});
    if (!blocks.empty()) facts_.late_start = time;
    found_ = {};
  }

  void configure(uint64_t time) {
    while (next_change_ < changes_.size() && changes_[next_change_] <= time) ++next_change_;
    config_ = pool_.config(time);
    const trace::PoolPolicy* policy = pool_.policy(time);
    if (config_.family == PoolFamily::kBfc && (policy == nullptr || !policy->has_grows())) {
      config_.grows = std::has_single_bit(first_region_) && first_region_ < config_.limit;
    }
    if (config_.flexible_start != 0 && !config_.grows && found_.blocks().empty() &&
        first_region_ > config_.flexible_start) {
      config_.flexible_start = first_region_;
    }
    if (first_region_ == kMiB) config_.first_region = kMiB;
    // An input may show such segments without the setting behind them.
    if (changes_.empty()) config_.expandable = seen_expandable_;
    add({.kind = Kind::kConfigure, .slot = static_cast<uint32_t>(batch_.configs.size())});
    batch_.configs.push_back(config_);
  }

  void add(const PoolStep& step) { batch_.steps.push_back(step); }

  void add_peak(uint64_t time) {
    peak_seen_ = true;
    add({.kind = Kind::kPeak, .lane = last_lane_, .time = time, .room = room_.at(time, reserved_)});
  }

  void on_growth(const Event& event) {
    if (!begun_) early_growths_.push_back(event);
    reserved_ += event.size;
    lanes_.set_region(event.address, event.size);
    if (pending_.growths++ == 0) pending_.segment = event.address;
    pending_.grown += event.size;
    pending_.granted = std::max(pending_.granted, reserved_);
  }

  void on_release(const Event& event) {
    begin(event.time);
    reserved_ -= std::min(reserved_, event.size);
    pending_.released += event.size;
    pending_.small_released |= event.size <= kPage;
    pending_.growths = 0;
    const uint32_t lane = lanes_.number(event.lane);
    if ((lane & kPrivateLane) != 0) add({.kind = Kind::kRetireLane, .lane = lane});
  }

  void on_free(const Event& event) {
    begin(event.time);
    const auto found = live_.find(event.address);
    if (found == live_.end()) return;
    const Live block = found->second;
    if (event.kind == EventKind::FREE && block.waiting) {
      completed_.push_back(block.slot);
    } else {
      settle_without_pressure();
      if (event.kind == EventKind::FREE_REQUESTED) {
        found.value().waiting = true;
        return add({.kind = Kind::kLetGo, .slot = block.slot});
      }
      add_free(block.slot);
    }
    live_.erase(event.address);
    lanes_.on_free(event.address);
  }

  void add_free(uint32_t slot) {
    add({.kind = Kind::kFree, .slot = slot});
    idle_slots_.push_back(slot);
  }

  void add_completed_frees() {
    for (const uint32_t slot : completed_) add_free(slot);
    completed_.clear();
  }

  // No shortage explains what the pool gave back, so the job asked for it.
  void settle_without_pressure() {
    add_completed_frees();
    if (pending_.released != 0 && config_.family == PoolFamily::kCaching) add({.kind = Kind::kEmptyCache});
    pending_.released = 0;
    pending_.small_released = false;
  }

  // Whether the pool gave memory back of its own accord, to meet the request in hand.
  bool is_under_pressure(uint64_t room) const {
    if (pending_.released == 0 || pending_.grown == 0) return false;
    const uint64_t wanted = reserved_ + pending_.released;
    const bool collects = config_.collection_threshold > 0 && config_.limit != kUnlimited && !pending_.small_released &&
                          static_cast<double>(wanted - pending_.grown) >
                              config_.collection_threshold * static_cast<double>(config_.limit);
    if (room == kUnlimited && config_.max_split != kUnlimited) room = usage_.peak.reserved;
    return pending_.driver_refused || collects || wanted > std::min(room, config_.limit);
  }

  PoolStep request(Kind kind, uint64_t bytes, uint32_t lane, uint32_t site, uint64_t time) {
    if (next_change_ < changes_.size() && changes_[next_change_] <= time) configure(time);
    const uint64_t room = std::max(room_.at(time, reserved_), pending_.granted);
    return {.kind = kind,
            .others_grew = room_.others_grew(),
            .lane = lane,
            .site = site,
            .bytes = std::min(bytes, kAbsurd),
            .time = time,
            .room = room,
            .answer = {.segment = pending_.segment, .granted = pending_.granted, .reserved = reserved_}};
  }

  // A pool under pressure waits for its streams only after it has looked for a free block, so those frees come after.
  void finish_request(const PoolStep& step) {
    add(step);
    add_completed_frees();
    pending_ = {};
  }

  void on_allocation(const Event& event) {
    begin(event.time, &event);
    if (live_.contains(event.address)) on_free({.kind = EventKind::FREE, .time = event.time, .address = event.address});
    last_lane_ = config_.family == PoolFamily::kBfc ? lanes_.end_of(event, config_) : lanes_.number(event.lane);
    PoolStep step = request(Kind::kAllocate, event.requested, last_lane_, event.site, event.time);
    if (!is_under_pressure(step.room)) settle_without_pressure();
    step.slot = idle_slots_.empty() ? slots_++ : idle_slots_.back();
    if (!idle_slots_.empty()) idle_slots_.pop_back();
    step.answer.address = event.address;
    step.answer.size = event.size;
    live_[event.address] = {step.slot};
    ++facts_.requests;
    finish_request(step);
  }

  void on_refusal(const trace::Refusal& refusal, Moment moment) {
    if (refusal.inside_pool()) {
      pending_.driver_refused |= store_.catalog.heaps[refusal.heap()].device() == pool_.device;
      return;
    }
    const bool failure = pool_.failure != nullptr && moment.position == pool_.failure->moment.position &&
                         moment.time >= pool_.failure->moment.time;
    if (refusal.heap() != pool_.heap || failure || refusal.requested() >= kAbsurd) return;
    if (refusal.has_requested()) add_refusal(Kind::kSurvived, refusal, moment.time);
  }

  void on_failure(const RefusalAt& failure) {
    const bool ours = failure.refusal.heap() == pool_.heap;
    add_refusal(ours ? Kind::kFailure : Kind::kOutsideFailure, failure.refusal, failure.moment.time);
  }

  void add_refusal(Kind kind, const trace::Refusal& refusal, uint64_t time) {
    begin(time);
    const bool outside = kind == Kind::kOutsideFailure;
    if (outside) settle_without_pressure();
    const uint64_t growth = std::min(std::max(refusal.growth(), refusal.requested()), kAbsurd);
    const uint32_t lane = config_.family == PoolFamily::kBfc ? 0 : lanes_.number(refusal.lane());
    PoolStep step = request(kind, outside ? growth : refusal.requested(), lane, refusal.site(), time);
    // The refusal proves that there was less room than this, whatever the samples say.
    const uint64_t wanted = reserved_ + growth;
    if (growth != 0 && step.room >= wanted && (outside || wanted <= config_.limit_at(reserved_))) {
      step.room = std::max(reserved_, wanted - std::min(growth, kPage));
    }
    finish_request(step);
  }

  const RecordedPool& pool_;
  const TraceStore& store_;
  const std::function<bool(Batch&)>& consume_;
  Usage usage_;
  Batch batch_;
  StreamFacts facts_;
  bool wanted_ = true;
  bool peak_seen_ = false;

  Room room_;
  std::vector<uint64_t> changes_;
  size_t next_change_ = 0;
  PoolConfig config_;

  bool begun_ = false;
  HeapState found_;
  std::vector<Event> early_growths_;
  uint64_t first_region_ = 0;
  bool seen_expandable_ = false;

  WordMap<Live> live_;
  uint32_t slots_ = 0;
  std::vector<uint32_t> idle_slots_;
  std::vector<uint32_t> completed_;  // waiting blocks that have been freed since the last step
  Lanes lanes_{store_.catalog};
  uint32_t last_lane_ = 0;
  uint64_t reserved_ = 0;
  Pending pending_;
};

}  // namespace

StreamFacts stream_steps(const RecordedPool& pool, const std::function<bool(Batch&)>& consume) {
  return Interpreter(pool, consume).run();
}

}  // namespace whyoom
