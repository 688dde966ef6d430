// PyTorch's caching allocator. Each lane has two shelves: blocks of up to 1 MiB, and larger ones.
#include <algorithm>
#include <bit>
#include <utility>

#include "analyzer/whatif/pool_model.h"
#include "frameworks/pytorch/pytorch.h"
#include "trace_format/caching_sizes.h"

namespace whyoom::frameworks {
namespace {

using namespace caching;

constexpr uint64_t kUnknownCard = 1024 * kGiB;

constexpr uint32_t shelf_of(uint32_t lane, bool large) { return 2 * lane + large; }
constexpr bool is_large(uint32_t shelf) { return shelf % 2 != 0; }
constexpr bool is_private(uint32_t shelf) { return (shelf / 2 & kPrivateLane) != 0; }

class TorchModel final : public PoolModel {
 public:
  void adopt(const Layout& layout) override {
    std::map<uint64_t, uint64_t> requests;
    for (const Layout::Piece& block : layout.blocks) requests[block.address] = block.requested;
    std::vector<Id> segments;
    std::map<uint32_t, Id> range_ends;  // by shelf
    for (const Layout::Piece& piece : layout.segments) {
      bool large = piece.size > kSmallSegment;
      if (piece.expandable) {
        const auto inside = requests.lower_bound(piece.address);
        const bool in_use = inside != requests.end() && inside->first < piece.address + piece.size;
        large = in_use ? inside->second > kLargestSmall : piece.size % config_.large_segment == 0;
      }
      const uint32_t shelf = shelf_of(piece.lane, large);
      segments.push_back(piece.expandable ? adopt_mapped(piece, shelf, range_ends[shelf])
                                          : new_segment(piece.address, piece.size, shelf));
    }
    adopt_blocks(layout, segments);
  }

  void empty_cache() override {
    complete_waiting_frees();
    for (uint32_t index = 0; index < shelves_.size(); ++index) {
      if (!gives_back(index)) continue;
      const std::vector<Entry> idle(shelves_[index].begin(), shelves_[index].end());
      for (const Entry& entry : idle) {
        if (spans_[entry.id].page != 0) {
          unmap(entry.id);
        } else if (is_whole(entry.id)) {
          release_segment(entry.id);
        }
      }
    }
  }

  void retire(uint32_t lane) override { retired_.insert(lane); }

  uint64_t largest_request(uint32_t lane, uint64_t room) const override {
    uint64_t kept = reserved_;
    for (uint32_t index = 0; index < shelves_.size(); ++index) {
      if (!gives_back(index)) continue;
      for (const Entry& entry : shelves_[index]) {
        kept -= spans_[entry.id].page != 0 ? whole_pages(spans_[entry.id]).second : is_whole(entry.id) ? entry.size : 0;
      }
    }
    const uint64_t most = std::min(room, config_.limit);
    const uint64_t unit = config_.expandable ? config_.large_segment : kSmallSegment;
    const Shelf& holes = shelf(shelf_of(lane, true));
    return std::max((most - std::min(most, kept)) / unit * unit, holes.empty() ? 0 : holes.rbegin()->size);
  }

 private:
  Id place(const PoolStep& step, uint64_t bytes, uint64_t room) override {
    const uint64_t size = round_request(bytes);
    const uint32_t index = shelf_of(step.lane, size > kLargestSmall);
    clock_ += collects() && is_large(index) && !is_private(index);
    Id id = find_cached(index, size, step.answer.address);
    if (id == 0) {
      if (collects()) collect_garbage();
      id = grow(index, size, step, room);
    }
    if (id == 0 && release_oversized(index, size)) id = grow(index, size, step, room);
    // While a private pool is in use, nothing may be waited for or given back.
    if (id == 0 && !is_private(index)) {
      ++retries_;
      empty_cache();
      id = grow(index, size, step, room);
    }
    if (id == 0) return 0;
    const uint64_t rest = spans_[id].size - size;
    if (!is_large(index) || config_.expandable ? rest >= kBlockGrain
                                               : size < config_.max_split && rest > kLargestSmall) {
      shelve(cut(id, size));
    }
    return id;
  }

  void take_back(Id id) override {
    absorb_free_neighbours(id);
    shelve(id);
  }

  uint64_t round_request(uint64_t bytes) const {
    const bool exact =
        config_.release.one_division_is_exact && bytes > kBlockGrain && divisions_for(bytes, config_.divisions) == 1;
    return exact ? bytes : block_size(bytes, config_.divisions);
  }

  bool collects() const { return config_.collection_threshold > 0 && config_.limit != kUnlimited; }
  bool gives_back(uint32_t shelf) const { return !is_private(shelf) || retired_.contains(shelf / 2); }

  // A free block that unbacked space follows could become much larger, and is kept for that.
  uint64_t reach(Id id) const {
    const Span& span = spans_[id];
    return span.size + (span.after != 0 && spans_[span.after].state == State::kUnmapped ? spans_[span.after].size : 0);
  }

  Id find_cached(uint32_t index, uint64_t size, uint64_t recorded) {
    Shelf& idle = shelf(index);
    auto best = idle.lower_bound({size, 0, 0, 0});
    if (config_.expandable) {
      while (best != idle.end() && spans_[best->id].page != 0 && std::next(best) != idle.end() &&
             reach(std::next(best)->id) < reach(best->id)) {
        ++best;
      }
    } else {
      while (best != idle.end() && spans_[best->id].page != 0) ++best;
    }
    if (best == idle.end()) return 0;
    if (follows_ && best->address != recorded) {
      const auto other = std::find_if(
          best, idle.end(), [&](const Entry& entry) { return entry.size != best->size || entry.address == recorded; });
      if (other != idle.end() && other->size == best->size) best = other;
    }
    if (size < config_.max_split ? best->size >= config_.max_split : best->size >= size + config_.unsplit_slack)
      return 0;
    const Id id = best->id;
    unshelve(id);
    return id;
  }

  Id new_segment(uint64_t address, uint64_t size, uint32_t shelf) {
    const Id id = add_segment(address, size, shelf);
    spans_[id].age = ++segments_made_;
    return id;
  }

  Id grow(uint32_t index, uint64_t size, const PoolStep& step, uint64_t room) {
    const uint64_t segment = segment_size(size, config_.large_segment);
    if (reserved_ + segment > config_.limit) return 0;
    if (config_.expandable && !(is_private(index) && config_.release.private_pools_are_fixed))
      return expand(index, size, step, room);
    return reserved_ + segment <= room ? new_segment(step.answer.segment, segment, index) : 0;
  }

  // Gives back whole segments that have been idle for longer than the average, until the pool is under the threshold.
  void collect_garbage() {
    const auto threshold = static_cast<uint64_t>(config_.collection_threshold * static_cast<double>(config_.limit));
    if (reserved_ <= threshold) return;
    std::vector<Id> idle;
    for (uint32_t index = 0; index < shelves_.size(); ++index) {
      if (!is_large(index) || is_private(index)) continue;
      for (const Entry& entry : shelves_[index]) {
        if (is_whole(entry.id) && spans_[entry.id].page == 0) idle.push_back(entry.id);
      }
    }
    while (reserved_ > threshold && !idle.empty()) {
      uint64_t total_age = 0;
      for (const Id id : idle) total_age += clock_ - spans_[id].idle_since;
      const size_t count = idle.size();
      std::erase_if(idle, [&](Id id) {
        const bool old = (clock_ - spans_[id].idle_since) * count >= total_age;
        if (old) release_segment(id);
        return old;
      });
    }
  }

  bool release_oversized(uint32_t index, uint64_t size) {
    if (config_.max_split == kUnlimited) return false;
    const uint64_t wanted = std::max(size, config_.max_split);
    const auto can_go = [&](Id id) { return spans_[id].page == 0 && is_whole(id); };
    Shelf& idle = shelf(index);
    auto above = idle.lower_bound({wanted, 0, 0, 0});
    if (above != idle.end() && can_go(above->id)) {
      release_segment(above->id);
      return true;
    }
    uint64_t released = 0;
    while (released < wanted && above != idle.begin() && std::prev(above)->size >= config_.max_split) {
      const Entry entry = *std::prev(above);
      if (can_go(entry.id)) {
        released += entry.size;
        release_segment(entry.id);
      } else {
        --above;
      }
    }
    return released >= wanted;
  }

  // Expandable segments: a range of addresses, of which only some pages have memory behind them.

  void mark_unmapped(Id id) {
    spans_[id].state = State::kUnmapped;
    unmapped_.insert({spans_[id].shelf, spans_[id].address, id});
  }
  void unmark(Id id) { unmapped_.erase({spans_[id].shelf, spans_[id].address, id}); }

  Id open_range(uint32_t shelf, uint64_t recorded, uint64_t at_least) {
    const uint64_t card = config_.card_bytes != 0 ? config_.card_bytes : kUnknownCard;
    const uint64_t page = is_large(shelf) ? config_.large_segment : kSmallSegment;
    const uint64_t size = round_up(std::max(card + card / 8, at_least), page);
    const uint64_t address = address_for(recorded, size);
    const Id id = add_span(
        {.address = address, .size = size, .age = ++segments_made_, .origin = address, .page = page, .shelf = shelf});
    mark_unmapped(id);
    return id;
  }

  // `end` is the unbacked end of the shelf's last range.
  Id adopt_mapped(const Layout::Piece& piece, uint32_t shelf, Id& end) {
    if (end == 0 || piece.address + piece.size > spans_[end].address + spans_[end].size) {
      end = open_range(shelf, piece.address, piece.size);
    }
    Id id = end;
    if (piece.address > spans_[id].address) {
      id = cut(id, piece.address - spans_[id].address);
    } else {
      unmark(id);
    }
    end = piece.size < spans_[id].size ? cut(id, piece.size) : 0;
    if (end != 0) mark_unmapped(end);
    count_growth(piece.size);
    return id;
  }

  // The start of the lowest run of free and unbacked space that is long enough.
  Id find_run(uint32_t shelf, uint64_t size) const {
    const auto usable = [&](Id id) {
      return id != 0 && (spans_[id].state == State::kFree || spans_[id].state == State::kUnmapped);
    };
    for (auto gap = unmapped_.lower_bound({shelf, 0, 0}); gap != unmapped_.end() && std::get<0>(*gap) == shelf; ++gap) {
      Id start = std::get<2>(*gap);
      if (usable(spans_[start].before)) start = spans_[start].before;
      uint64_t length = 0;
      for (Id id = start; length < size && usable(id); id = spans_[id].after) length += spans_[id].size;
      if (length >= size) return start;
    }
    return 0;
  }

  // Backs the start of an unmapped span, which becomes part of a free one.
  bool map(Id id, uint64_t bytes, uint64_t room) {
    const uint64_t size = std::min(round_up(bytes, spans_[id].page), spans_[id].size);
    if (reserved_ + size > room) return false;
    unmark(id);
    if (size < spans_[id].size) mark_unmapped(cut(id, size));
    count_growth(size);
    take_back(id);
    return true;
  }

  Id expand(uint32_t shelf, uint64_t size, const PoolStep& step, uint64_t room) {
    Id id = find_run(shelf, size);
    if (id == 0 && size > room) return 0;
    if (id == 0) id = open_range(shelf, follows_ ? step.answer.segment : 0, size);
    bool mapped = spans_[id].state != State::kUnmapped || map(id, size, room);
    while (mapped && spans_[id].size < size) {
      const Id next = spans_[id].after;
      mapped = map(next, size - spans_[id].size, room);
      if (mapped) id = next;
    }
    if (mapped) {
      unshelve(id);
    } else if (is_whole(id) && spans_[id].state == State::kUnmapped) {
      // Where an unused range lies is not in the recording, so it is opened again when it is needed.
      unmark(id);
      drop_span(id);
    }
    return mapped ? id : 0;
  }

  // The offset and length of the pages that lie wholly inside a span.
  static std::pair<uint64_t, uint64_t> whole_pages(const Span& span) {
    const uint64_t offset = span.address - span.origin;
    const uint64_t begin = round_up(offset, span.page);
    const uint64_t end = (offset + span.size) / span.page * span.page;
    return {begin - offset, end - std::min(begin, end)};
  }

  void unmap(Id id) {
    const auto [offset, length] = whole_pages(spans_[id]);
    if (length == 0) return;
    unshelve(id);
    if (offset != 0) shelve(std::exchange(id, cut(id, offset)));
    if (length < spans_[id].size) shelve(cut(id, length));
    reserved_ -= length;
    for (const Id neighbour : {spans_[id].before, spans_[id].after}) {
      if (neighbour == 0 || spans_[neighbour].state != State::kUnmapped) continue;
      unmark(neighbour);
      absorb(id, neighbour);
    }
    is_whole(id) ? drop_span(id) : mark_unmapped(id);
  }

  uint64_t segments_made_ = 0;
  std::set<uint32_t> retired_;
  std::set<std::tuple<uint32_t, uint64_t, Id>> unmapped_;  // shelf, address, span
};

}  // namespace

std::unique_ptr<PoolModel> make_torch_model() { return std::make_unique<TorchModel>(); }

}  // namespace whyoom::frameworks
