#include "analyzer/whatif/pool_model.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace whyoom {

std::optional<uint64_t> PoolModel::allocate(const PoolStep& step, uint64_t bytes, uint64_t room) {
  if (const uint64_t segment = step.answer.segment; segment != 0) {
    if (last_recorded_ != 0) rising_ += segment > last_recorded_ ? 1 : -1;
    last_recorded_ = segment;
  }
  const Id id = place(step, bytes, room);
  if (id == 0) return std::nullopt;
  occupy(step.kind == PoolStep::Kind::kAllocate ? step.slot : kPassingSlot, id);
  return spans_[id].address;
}

PoolModel::Id& PoolModel::span_in(uint32_t slot) {
  const uint32_t index = slot + 1;  // which puts kPassingSlot first
  if (index >= by_slot_.size()) by_slot_.resize(size_t{index} + 1);
  return by_slot_[index];
}

void PoolModel::occupy(uint32_t slot, Id id) {
  span_in(slot) = id;
  spans_[id].state = State::kUsed;
  allocated_ += spans_[id].size;
  peak_allocated_ = std::max(peak_allocated_, allocated_);
}

void PoolModel::let_go(uint32_t slot) {
  const Id id = span_in(slot);
  if (id == 0 || spans_[id].state != State::kUsed) return;
  spans_[id].state = State::kWaiting;
  allocated_ -= spans_[id].size;
  waiting_.insert(slot);
}

void PoolModel::free(uint32_t slot) {
  const Id id = std::exchange(span_in(slot), 0);
  if (id == 0) return;
  if (spans_[id].state == State::kWaiting) {
    waiting_.erase(slot);
  } else {
    allocated_ -= spans_[id].size;
  }
  spans_[id].state = State::kFree;
  take_back(id);
}

void PoolModel::complete_waiting_frees() {
  while (!waiting_.empty()) free(*waiting_.begin());
}

PoolModel::Shelf& PoolModel::shelf(uint32_t index) {
  if (index >= shelves_.size()) shelves_.resize(index + 1);
  return shelves_[index];
}

const PoolModel::Shelf& PoolModel::shelf(uint32_t index) const {
  static const Shelf empty;
  return index < shelves_.size() ? shelves_[index] : empty;
}

void PoolModel::shelve(Id id) {
  Span& span = spans_[id];
  span.state = State::kFree;
  span.idle_since = clock_;
  const Entry entry{span.size, config_.release.oldest_first ? span.age : 0, span.address, id};
  if (spare_entries_.empty()) {
    span.entry = shelf(span.shelf).insert(entry).first;
    return;
  }
  spare_entries_.back().value() = entry;
  span.entry = shelf(span.shelf).insert(std::move(spare_entries_.back())).position;
  spare_entries_.pop_back();
}

PoolModel::Id PoolModel::any_span() const {
  for (const Shelf& idle : shelves_) {
    if (!idle.empty()) return idle.begin()->id;
  }
  const auto used = std::ranges::find_if(by_slot_, [](Id id) { return id != 0; });
  return used != by_slot_.end() ? *used : 0;
}

PoolModel::Id PoolModel::add_span(const Span& span) {
  if (idle_ids_.empty()) {
    spans_.push_back(span);
    return static_cast<Id>(spans_.size() - 1);
  }
  const Id id = idle_ids_.back();
  idle_ids_.pop_back();
  spans_[id] = span;
  return id;
}

PoolModel::Id PoolModel::cut(Id id, uint64_t size) {
  Span rest = spans_[id];
  rest.address += size;
  rest.size -= size;
  rest.before = id;
  const Id rest_id = add_span(rest);
  if (rest.after != 0) spans_[rest.after].before = rest_id;
  spans_[id].after = rest_id;
  spans_[id].size = size;
  return rest_id;
}

void PoolModel::absorb(Id id, Id neighbour) {
  Span& span = spans_[id];
  const Span& other = spans_[neighbour];
  span.size += other.size;
  if (span.before == neighbour) {
    span.address = other.address;
    span.before = other.before;
    if (span.before != 0) spans_[span.before].after = id;
  } else {
    span.after = other.after;
    if (span.after != 0) spans_[span.after].before = id;
  }
  drop_span(neighbour);
}

void PoolModel::absorb_free_neighbours(Id id) {
  for (const Id neighbour : {spans_[id].before, spans_[id].after}) {
    if (neighbour == 0 || spans_[neighbour].state != State::kFree) continue;
    unshelve(neighbour);
    absorb(id, neighbour);
  }
}

uint64_t PoolModel::address_for(uint64_t recorded, uint64_t size) {
  constexpr uint64_t kAnywhere = uint64_t{1} << 56;
  const uint64_t address = recorded != 0   ? recorded
                           : highest_ == 0 ? kAnywhere
                           : rising_ > 0   ? highest_
                                           : lowest_ - size;
  lowest_ = std::min(lowest_, address);
  highest_ = std::max(highest_, address + size);
  return address;
}

PoolModel::Id PoolModel::add_segment(uint64_t address, uint64_t size, uint32_t shelf) {
  count_growth(size);
  return add_span({.address = address_for(address, size), .size = size, .shelf = shelf});
}

void PoolModel::release_segment(Id id) {
  unshelve(id);
  reserved_ -= spans_[id].size;
  drop_span(id);
}

void PoolModel::count_growth(uint64_t bytes) {
  reserved_ += bytes;
  peak_reserved_ = std::max(peak_reserved_, reserved_);
}

void PoolModel::adopt_blocks(const Layout& layout, const std::vector<Id>& segments) {
  std::vector<uint32_t> slots(layout.blocks.size());
  std::iota(slots.begin(), slots.end(), 0);
  std::ranges::sort(slots, {}, [&](uint32_t slot) { return layout.blocks[slot].address; });
  auto slot = slots.begin();
  for (Id rest : segments) {
    const uint64_t end = spans_[rest].address + spans_[rest].size;
    for (; slot != slots.end() && layout.blocks[*slot].address < end && rest != 0; ++slot) {
      const Layout::Piece& block = layout.blocks[*slot];
      if (block.address < spans_[rest].address || block.size == 0) continue;
      if (block.address > spans_[rest].address)
        shelve(std::exchange(rest, cut(rest, block.address - spans_[rest].address)));
      occupy(*slot, std::exchange(rest, block.size < spans_[rest].size ? cut(rest, block.size) : 0));
    }
    if (rest != 0) shelve(rest);
  }
}

}  // namespace whyoom
