#include "recorder/thinning/past_refusals.h"

#include <algorithm>

#include "trace_format/columns.h"

namespace whyoom::recorder {
namespace {

using Refusal = PastRefusals::Refusal;

// Well over what analyzer/survival.cc takes as proof that the job went on.
constexpr uint32_t kEnoughBlocks = 32;

bool surely_survived(const Refusal& refusal) {
  return refusal.harmless || refusal.own_blocks >= kEnoughBlocks || refusal.later_blocks >= kEnoughBlocks;
}

bool same_asker(const Refusal& a, const Refusal& b) { return a.thread == b.thread && a.heap.device == b.heap.device; }

}  // namespace

void PastRefusals::on_refusal(KeptMoment moment, std::string_view fields, const PastUsage& usage) {
  using Field = wire::Refusal;
  if (number_in(fields, Field::inside_pool) != 0) return;
  Refusal added{std::move(moment),
                {},
                usage.heap(number_in(fields, Field::heap)),
                static_cast<uint32_t>(number_in(fields, Field::thread)),
                number_in(fields, Field::requested),
                number_in(fields, Field::harmless) != 0};
  // A burst of the driver's errors shares the fate of the first.
  if (!kept_.empty()) {
    Refusal& last = kept_.back();
    if (same_asker(last, added) && !last.heap.is_pool && !added.heap.is_pool && last.own_blocks == 0) {
      ++last.moment.repeats;
      return;
    }
  }
  kept_.push_back(std::move(added));
  wants_allocations_ = true;
  keep_at_most(kMostKept);
}

void PastRefusals::on_repeats(uint64_t repeats) {
  if (!kept_.empty()) kept_.back().moment.repeats += repeats;
}

void PastRefusals::on_step() {
  for (Refusal& refusal : kept_) refusal.step_ended = true;
  wants_allocations_ = !kept_.empty();
}

void PastRefusals::on_allocation(const Event& event, Place place, const PastUsage::Heap& heap) {
  wants_allocations_ = false;
  for (Refusal& refusal : kept_) {
    const bool wants_own = !refusal.harmless && refusal.own_blocks < kEnoughBlocks;
    const bool wants_any = !refusal.harmless && refusal.step_ended && refusal.later_blocks < kEnoughBlocks;
    wants_allocations_ |= wants_own || wants_any;
    const bool is_own = wants_own && event.thread == refusal.thread;
    if (heap.device != refusal.heap.device || (refusal.heap.is_pool && !heap.is_pool) || !(is_own || wants_any))
      continue;
    refusal.own_blocks += is_own;
    refusal.later_blocks += wants_any;
    refusal.aftermath.push_back({place, encode_note(wire::Note::kept_moment, event.time, [&](Fields& fields) {
                                   fields.add_message(wire::KeptMoment::aftermath, encode_columns({&event, 1}));
                                 })});
  }
}

std::list<Refusal>::iterator PastRefusals::least_needed() {
  const auto largest = std::ranges::max_element(kept_, {}, &Refusal::requested);
  const auto need = [&](std::list<Refusal>::iterator refusal) {
    const bool notable = refusal == kept_.begin() || refusal == largest;
    if (surely_survived(*refusal)) return notable ? 2 : 0;
    const bool asked_again =
        std::any_of(std::next(refusal), kept_.end(), [&](const Refusal& later) { return same_asker(*refusal, later); });
    return asked_again && !notable ? 1 : notable ? 4 : 3;
  };
  auto least = kept_.begin();
  int least_need = need(least);
  for (auto refusal = std::next(least); refusal != kept_.end() && least_need != 0; ++refusal) {
    if (const int its_need = need(refusal); its_need < least_need)
      std::tie(least, least_need) = std::pair(refusal, its_need);
  }
  return least;
}

void PastRefusals::keep_at_most(size_t count) {
  while (kept_.size() > count) {
    const auto victim = least_needed();
    dropped_ += 1 + victim->moment.repeats;
    kept_.erase(victim);
  }
}

}  // namespace whyoom::recorder
