// The BFC allocator of TensorFlow and JAX. A partitioned one serves two ends of one region, with a gap between them.
#include <algorithm>
#include <utility>

#include "analyzer/whatif/pool_model.h"
#include "frameworks/bfc/allocator.h"

namespace whyoom::frameworks {
namespace {

constexpr uint64_t kChunkGrain = 256;
constexpr uint64_t kMostPadding = 128 * kMiB;
constexpr float kBackOff = 0.9F;

enum : uint32_t { kLower = 0, kUpper = 1, kGap = 2 };

class BfcModel final : public PoolModel {
 public:
  void adopt(const Layout& layout) override {
    std::vector<Id> regions;
    for (const Layout::Piece& piece : layout.segments) {
      regions.push_back(add_segment(piece.address, piece.size, kLower));
      next_region_ = std::max(next_region_, 2 * piece.size);
    }
    next_is_guessed_ = true;
    adopt_blocks(layout, regions);
    if (!is_partitioned()) return;
    const std::vector holes(shelf(kLower).begin(), shelf(kLower).end());
    for (const Entry& entry : holes) unshelve(entry.id);
    for (Span& span : spans_) span.shelf = end_for(0);
    for (const Entry& entry : holes) take_back(entry.id);
  }

  uint64_t largest_request(uint32_t /*lane*/, uint64_t room) const override {
    const uint64_t most = std::min(room, config_.limit_at(reserved_));
    uint64_t largest = (most - std::min(most, reserved_ - collectable())) / unit() * unit();
    for (const uint32_t index : {end_for(0), uint32_t{kGap}}) {
      if (!shelf(index).empty()) largest = std::max(largest, shelf(index).rbegin()->size);
    }
    return largest;
  }

 private:
  bool is_partitioned() const { return config_.partitions && !config_.grows; }
  uint32_t end_for(uint32_t lane) const {
    return is_partitioned() && (lane == kFarLane) != config_.top_down ? kUpper : kLower;
  }
  uint64_t unit() const { return config_.top_down ? 2 * kMiB : config_.region_unit; }
  uint64_t below_limit() const {
    const uint64_t limit = config_.limit_at(reserved_);
    return (limit - std::min(limit, reserved_)) / kChunkGrain * kChunkGrain;
  }

  Id place(const PoolStep& step, uint64_t bytes, uint64_t room) override {
    const uint64_t size = round_up(std::max<uint64_t>(bytes, 1), kChunkGrain);
    const uint32_t end = end_for(step.lane);
    Id id = find_free(end, size);
    if (id == 0) id = find_free(kGap, size);
    if (id == 0) id = extend(size, step, room);
    if (id == 0 && collect_garbage(size)) id = extend(size, step, room);
    if (id == 0) return 0;

    const uint64_t rest = spans_[id].size - size;
    // Releases differ on whether a small remainder of the gap stays free.
    const bool may_pad = (config_.top_down && end == kUpper) || (follows_ && step.answer.size == spans_[id].size);
    const bool exact = spans_[id].shelf == kGap && !may_pad;
    if (rest != 0 && (exact || rest >= size || rest >= kMostPadding)) {
      shelve(end == kUpper ? std::exchange(id, cut(id, rest)) : cut(id, size));
    }
    spans_[id].shelf = end;
    return id;
  }

  void take_back(Id id) override {
    absorb_free_neighbours(id);
    Span& span = spans_[id];
    const bool between_ends = (span.before == 0 || spans_[span.before].shelf == kLower) &&
                              (span.after == 0 || spans_[span.after].shelf == kUpper);
    if (is_partitioned() && between_ends) span.shelf = kGap;
    shelve(id);
  }

  Id find_free(uint32_t index, uint64_t size) {
    Shelf& idle = shelf(index);
    auto best = idle.lower_bound({size, 0, 0, 0});
    if (best == idle.end()) return 0;
    if (index == kUpper && config_.top_down) best = std::prev(idle.lower_bound({best->size + 1, 0, 0, 0}));
    const Id id = best->id;
    unshelve(id);
    return id;
  }

  Id extend(uint64_t size, const PoolStep& step, uint64_t room) {
    if (size > below_limit()) return 0;
    const bool flexible = is_partitioned() && config_.flexible_start != 0;
    if (next_region_ == 0) {
      const uint64_t first = config_.grows ? config_.first_region : flexible ? config_.flexible_start : kUnlimited;
      next_region_ = round_up(std::min(first, config_.limit), kChunkGrain);
    }
    if (follows_ && step.answer.granted > reserved_ && std::exchange(next_is_guessed_, false)) {
      next_region_ = step.answer.granted - reserved_;
    }
    const bool doubled = size > next_region_;
    while (size > next_region_) next_region_ *= 2;
    uint64_t region = std::min(next_region_, below_limit());
    while (reserved_ + round_up(region, config_.region_unit) > room) {
      const auto less = static_cast<uint64_t>(static_cast<float>(region) * kBackOff);
      region = std::min(config_.top_down ? less / unit() * unit() : round_up(less, kChunkGrain), region - kChunkGrain);
      if (region < size) return 0;
    }
    region = round_up(region, config_.region_unit);
    if (!doubled) next_region_ = std::min(2 * next_region_, kUnlimited);
    if (flexible && reserved_ != 0) return extend_in_place(region);
    if (flexible) next_region_ = config_.first_region;
    return add_segment(step.answer.segment, region, is_partitioned() ? kGap : kLower);
  }

  // The new space follows the region's last span, and joins it if that is free.
  Id extend_in_place(uint64_t bytes) {
    Id last = any_span();
    while (spans_[last].after != 0) last = spans_[last].after;
    count_growth(bytes);
    const Id id =
        add_span({.address = spans_[last].address + spans_[last].size, .size = bytes, .before = last, .shelf = kUpper});
    spans_[last].after = id;
    take_back(id);
    unshelve(id);
    return id;
  }

  uint64_t collectable() const {
    uint64_t bytes = 0;
    if (!config_.collects) return bytes;
    for (const Entry& entry : shelf(kLower)) bytes += is_whole(entry.id) ? entry.size : 0;
    return bytes;
  }

  bool collect_garbage(uint64_t size) {
    const uint64_t idle = collectable();
    if (idle == 0 || size > below_limit() + idle) return false;
    ++retries_;
    for (const Entry& entry : std::vector(shelf(kLower).begin(), shelf(kLower).end())) {
      if (is_whole(entry.id)) release_segment(entry.id);
    }
    return true;
  }

  uint64_t next_region_ = 0;
  bool next_is_guessed_ = false;
};

}  // namespace

std::unique_ptr<PoolModel> BfcAllocator::make_model() const { return std::make_unique<BfcModel>(); }

}  // namespace whyoom::frameworks
