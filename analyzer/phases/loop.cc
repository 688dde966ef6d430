#include "analyzer/phases/loop.h"

#include <algorithm>

namespace whyoom {
namespace {

constexpr uint64_t kFewestTurnsOfOneLine = 4;

// Visits to one place at even distances.
struct Period {
  uint32_t place = kNoPlace;
  uint64_t turns = 0;
  uint64_t covered = 0;  // allocations that lie between those visits
};

// Its commonest distance, unless the place is also visited at shorter ones: those would be taken for steps.
Period period_of(uint32_t place, const PlaceCount& count) {
  Period best;
  uint64_t shorter = 0;
  for (size_t width = 0; width < count.gaps.size(); shorter += count.gaps[width++].count) {
    Period period{place};
    for (size_t near = width; near < std::min(width + 2, count.gaps.size()); ++near) {
      period.turns += count.gaps[near].count;
      period.covered += count.gaps[near].length;
    }
    if (shorter * 2 <= period.turns && period.covered > best.covered) best = period;
  }
  return best;
}

class LoopFinder {
 public:
  LoopFinder(const Census& census, uint16_t heap)
      : census_(census), places_(census.places()), heap_(census.heap(heap)) {
    loop_.heap = heap;
    loop_.members.resize(heap_.places.size());
    for (uint32_t place = 0; place < heap_.places.size(); ++place) {
      if (heap_.places[place].allocations != 0 && places_[place].role != Role::kUnknown) seen_.push_back(place);
    }
    std::ranges::sort(seen_, {}, [&](uint32_t place) { return heap_.places[place].first; });
  }

  std::optional<Loop> find() && {
    // An import with no frees may be a mere list of blocks.
    if (!places_.catalog().imports.empty() && heap_.frees == 0) return std::nullopt;
    if (!find_training() && !find_period() && !find_one_line()) return std::nullopt;
    return std::move(loop_);
  }

 private:
  bool may_open(uint32_t place) const {
    return places_[place].graph_op || places_[place].role == Role::kPlain || places_[place].role == Role::kModel;
  }

  // Without a backward pass, turns are steps only if they run a graph or free memory. Filling a list does neither.
  bool is_stepping(uint32_t place, uint64_t turns) const {
    const PlaceCount& count = heap_.places[place];
    return (places_[place].compiled && census_.runs() != 0) ||
           (count.frees_at_last - count.frees_at_first) * 2 >= turns;
  }

  // The first seen is the first in the source too, unless the trace begins in the middle of a step.
  template <class IsMember>
  void gather(const IsMember& is_member) {
    for (const uint32_t place : seen_) {
      if (!is_member(heap_.places[place])) continue;
      loop_.members[place] = true;
      loop_.end = std::max(loop_.end, heap_.places[place].last);
      if (may_open(place) &&
          (loop_.opener == kNoPlace || is_above(places_.catalog(), places_[place].site, places_[loop_.opener].site))) {
        loop_.opener = place;
      }
    }
  }

  bool find_training() {
    // A hook or another thread can split one backward pass into many, so the forward passes are what is counted.
    uint64_t last_round = 0;
    for (const uint32_t place : seen_) {
      if (may_open(place) && heap_.places[place].rounds > 1) {
        last_round = std::max(last_round, heap_.places[place].last_round);
      }
    }
    std::vector<uint64_t> rounds;
    const auto is_recent = [&](const PlaceCount& count) {
      return count.rounds > 1 &&
             count.last_round + 2 * std::max<uint64_t>(heap_.backward_passes / count.rounds, 1) > last_round;
    };
    for (const uint32_t place : seen_) {
      const PlaceCount& count = heap_.places[place];
      if (may_open(place) && count.rounds > 1 && count.last_round + 2 > last_round) rounds.push_back(count.rounds);
    }
    if (rounds.empty()) return false;
    const uint64_t most = std::ranges::max(rounds);
    loop_.turn = Loop::Turn::kBackwardPass;
    gather([&](const PlaceCount& count) { return is_recent(count) && count.rounds + 1 + most / 10 >= most; });
    return true;
  }

  bool find_period() {
    std::vector<Period> periods;
    uint64_t widest = 0;
    for (const uint32_t place : seen_) {
      if (!places_[place].graph_op && (places_[place].role != Role::kPlain || places_[place].constructs)) continue;
      const PlaceCount& count = heap_.places[place];
      const Period period = period_of(place, count);
      if (period.turns == 0 || period.covered * 2 < heap_.allocations - count.first) continue;
      periods.push_back(period);
      widest = std::max(widest, period.covered);
    }
    std::erase_if(periods, [&](const Period& period) { return period.covered * 2 < widest; });
    if (periods.empty()) return false;
    // Blocks pile up from layer to layer, and go when the step ends.
    const auto is_layer = [&](const Period& period) {
      const PlaceCount& count = heap_.places[period.place];
      return count.drops != 0 && count.climbs >= 2 * count.drops &&
             (count.climbs + count.drops) * 10 >= period.turns * 9;
    };
    if (!std::ranges::all_of(periods, is_layer)) std::erase_if(periods, is_layer);

    const Period beat = std::ranges::max(periods, {}, &Period::turns);
    const PlaceCount& marker = heap_.places[beat.place];
    const uint64_t slack = 2 * beat.covered / beat.turns;
    gather([&](const PlaceCount& count) {
      const bool alongside = count.first <= marker.first + slack && count.last + slack >= marker.last;
      return alongside && count.visits > 1 && count.visits + 1 + beat.turns / 10 >= beat.turns;
    });
    loop_.closer = beat.place;
    loop_.exact = is_stepping(beat.place, beat.turns);
    loop_.turn = loop_.opener == beat.place ? Loop::Turn::kOtherPlace : Loop::Turn::kCloser;
    return true;
  }

  bool find_one_line() {
    const auto place = std::ranges::find_if(seen_, [&](uint32_t candidate) {
      const PlaceCount& count = heap_.places[candidate];
      return places_[candidate].role == Role::kPlain && !places_[candidate].constructs && count.visits == 1 &&
             count.last == heap_.allocations && count.allocations >= kFewestTurnsOfOneLine &&
             !(places_[candidate].compiled && census_.runs() != 0);
    });
    if (place == seen_.end()) return false;
    loop_.turn = Loop::Turn::kSameLine;
    loop_.opener = *place;
    loop_.members[*place] = true;
    loop_.end = heap_.allocations;
    loop_.exact = places_.catalog().imports.empty() && is_stepping(*place, heap_.places[*place].allocations / 2);
    return true;
  }

  const Census& census_;
  const Places& places_;
  const HeapCensus& heap_;
  std::vector<uint32_t> seen_;  // in the order of their first allocations
  Loop loop_;
};

}  // namespace

std::optional<Loop> find_loop(const Census& census, uint16_t heap) { return LoopFinder(census, heap).find(); }

bool StepClock::at_opener(const Event& event, PlacedSite placed, const Place& place) {
  bool starts = closed_;
  if (place.compiled && runs_ != 0) {
    starts = opened_in_run_ != runs_ && (closed_ || turn_ == Loop::Turn::kOtherPlace);
  } else if (turn_ == Loop::Turn::kSameLine) {
    const bool same_request = event.site == previous_.site || event.requested == previous_.requested;
    starts |= placed.offset < previous_offset_ || (placed.offset == previous_offset_ && same_request);
    previous_ = event;
    previous_offset_ = placed.offset;
  }
  if (!starts) return false;
  closed_ = false;
  opened_in_run_ = runs_;
  return true;
}

}  // namespace whyoom
