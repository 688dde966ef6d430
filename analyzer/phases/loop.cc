#include "analyzer/phases/loop.h"

#include <algorithm>

namespace whyoom {
namespace {

constexpr uint64_t kFewestTurnsOfOneLine = 4;

// Visits to one place at even distances.
struct Rhythm {
  uint32_t place = kNoPlace;
  uint64_t turns = 0;
  uint64_t covered = 0;  // allocations that lie between those visits
};

// Its commonest distance, unless the place is also visited at shorter ones: those would be taken for steps.
Rhythm rhythm_of(uint32_t place, const PlaceCount& count) {
  Rhythm best;
  uint64_t shorter = 0;
  for (size_t width = 0; width < count.gaps.size(); shorter += count.gaps[width++].count) {
    Rhythm rhythm{place};
    for (size_t near = width; near < std::min(width + 2, count.gaps.size()); ++near) {
      rhythm.turns += count.gaps[near].count;
      rhythm.covered += count.gaps[near].length;
    }
    if (shorter * 2 <= rhythm.turns && rhythm.covered > best.covered) best = rhythm;
  }
  return best;
}

// Whether `a` stands above `b` in the function where their stacks part.
bool is_above(const std::vector<PythonCall>& a, const std::vector<PythonCall>& b) {
  const auto same_function = [](const PythonCall& x, const PythonCall& y) {
    return x.file == y.file && x.function == y.function;
  };
  const auto [in_a, in_b] = std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend(),
                                          [&](auto& x, auto& y) { return x.line == y.line && same_function(x, y); });
  return in_a != a.rend() && in_b != b.rend() && same_function(*in_a, *in_b) && in_a->line < in_b->line;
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
    if (!find_training() && !find_rhythm() && !find_one_line()) return std::nullopt;
    return std::move(loop_);
  }

 private:
  bool may_open(uint32_t place) const {
    return places_[place].graph_op || places_[place].role == Role::kPlain || places_[place].role == Role::kModel;
  }

  // The first seen is the first in the source too, unless the trace begins in the middle of a step.
  template <class IsMember>
  void gather(const IsMember& is_member) {
    std::vector<PythonCall> highest;
    for (const uint32_t place : seen_) {
      if (!is_member(heap_.places[place])) continue;
      loop_.members[place] = true;
      loop_.end = std::max(loop_.end, heap_.places[place].last);
      if (!may_open(place)) continue;
      std::vector<PythonCall> calls = python_calls(places_.catalog(), places_[place].site);
      if (loop_.opener != kNoPlace && !is_above(calls, highest)) continue;
      loop_.opener = place;
      highest = std::move(calls);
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

  bool find_rhythm() {
    std::vector<Rhythm> rhythms;
    uint64_t widest = 0;
    for (const uint32_t place : seen_) {
      if (!places_[place].graph_op && places_[place].role != Role::kPlain) continue;
      const PlaceCount& count = heap_.places[place];
      const Rhythm rhythm = rhythm_of(place, count);
      if (rhythm.turns == 0 || rhythm.covered * 2 < heap_.allocations - count.first) continue;
      rhythms.push_back(rhythm);
      widest = std::max(widest, rhythm.covered);
    }
    std::erase_if(rhythms, [&](const Rhythm& rhythm) { return rhythm.covered * 2 < widest; });
    if (rhythms.empty()) return false;
    // Blocks pile up from layer to layer, and go when the step ends.
    const auto is_layer = [&](const Rhythm& rhythm) {
      const PlaceCount& count = heap_.places[rhythm.place];
      return count.drops != 0 && count.climbs >= 2 * count.drops &&
             (count.climbs + count.drops) * 10 >= rhythm.turns * 9;
    };
    if (!std::ranges::all_of(rhythms, is_layer)) std::erase_if(rhythms, is_layer);

    const Rhythm beat = std::ranges::max(rhythms, {}, &Rhythm::turns);
    const PlaceCount& marker = heap_.places[beat.place];
    const uint64_t slack = 2 * beat.covered / beat.turns;
    gather([&](const PlaceCount& count) {
      const bool alongside = count.first <= marker.first + slack && count.last + slack >= marker.last;
      return alongside && count.visits > 1 && count.visits + 1 + beat.turns / 10 >= beat.turns;
    });
    loop_.closer = beat.place;
    loop_.turn = loop_.opener == beat.place ? Loop::Turn::kOtherPlace : Loop::Turn::kCloser;
    return true;
  }

  bool find_one_line() {
    const auto place = std::ranges::find_if(seen_, [&](uint32_t candidate) {
      const PlaceCount& count = heap_.places[candidate];
      return places_[candidate].role == Role::kPlain && count.visits == 1 && count.last == heap_.allocations &&
             count.allocations >= kFewestTurnsOfOneLine && !(places_[candidate].compiled && census_.runs() != 0);
    });
    if (place == seen_.end()) return false;
    loop_.turn = Loop::Turn::kSameLine;
    loop_.opener = *place;
    loop_.members[*place] = true;
    loop_.end = heap_.allocations;
    loop_.exact = places_.catalog().imports.empty();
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
