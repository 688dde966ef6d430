#include "analyzer/phases/phases.h"

#include <algorithm>
#include <utility>

#include "analyzer/memory/ledger.h"

namespace whyoom {
namespace {

std::optional<AgedBlock> refused_block(const Subject& subject, Places& places) {
  const std::optional<RefusalAt>& failure = subject.store.refusals.failure;
  if (!failure || !is_main(subject, failure->by_pool)) return std::nullopt;
  const trace::Refusal& refusal = failure->refusal;
  return AgedBlock{.bytes = refusal.requested(),
                   .site = refusal.site(),
                   .tensor = refusal.tensor(),
                   .place = places.find(refusal.site()).place,
                   .heap = static_cast<uint16_t>(refusal.heap()),
                   .main = true};
}

// What follows the loop would otherwise count as a part of its last step.
bool failed_in_loop(const Phases& phases) {
  const PlaceLife& refused = phases.life(phases.refused);
  return std::ranges::none_of(phases.places,
                              [&](const PlaceLife& life) {
                                return life.role == Role::kModel && life.first_step == phases.step() && !life.in_loop;
                              }) &&
         (refused.in_loop || refused.active_steps > 1 || refused.role == Role::kBackward ||
          refused.role == Role::kOptimizer);
}

std::optional<CategoryBytes> sum_categories(const Subject& subject, const std::vector<LiveBlock>& blocks,
                                            const Categories& categories) {
  CategoryBytes bytes{};
  const auto of = [&](Category category) -> uint64_t& { return bytes[std::to_underlying(category)]; };
  for (const auto& [heap, address, block] : blocks) {
    if (!block.waiting && is_pool(subject.store.catalog.heaps[heap]))
      of(categories.of(block.site, block.requested)) += block.requested;
  }
  return only_if(of(Category::kParameters) + of(Category::kActivations) != 0, bytes);
}

// The pass cannot tell which driver blocks lie under a pool, nor which blocks only wait for a stream.
void keep_held_blocks(const std::vector<LiveBlock>& blocks, Phases& phases) {
  TupleMap<2, bool> is_waiting;
  for (const LiveBlock& live : blocks) is_waiting[{live.heap, live.address}] = live.block.waiting;
  std::erase_if(phases.blocks, [&](const AgedBlock& block) {
    const auto found = is_waiting.find({block.heap, block.address});
    if (found != is_waiting.end() && found->second) phases.waiting.push_back(block);
    return found == is_waiting.end() || found->second;
  });
}

}  // namespace

Phases find_phases(const Subject& subject, bool at_failure) {
  const Census& census = subject.store.census;
  Places places = census.places();
  std::optional<Loop> loop = find_loop(census, census.main_heap(subject.memory.device));
  const std::optional<AgedBlock> refused = at_failure ? refused_block(subject, places) : std::nullopt;
  Lifetimes lifetimes =
      follow_blocks(subject, loop ? &*loop : nullptr, places, subject.store.refusals.failure.has_value());
  if (loop && recast_loop_over_layers(lifetimes, census, *loop)) loop.reset();

  Phases phases{std::move(lifetimes), std::move(places)};
  phases.categories = find_categories(phases, phases.all_places);
  const std::vector<LiveBlock> live = live_blocks(subject.state, subject.memory.device);
  phases.category_bytes = sum_categories(subject, live, phases.categories);
  if (phases.places.empty()) phases.places.emplace_back();
  // Of a job whose history was cut, what is left may begin with its model in place.
  const bool inherits = std::ranges::any_of(
      phases.blocks, [&](const AgedBlock& block) { return block.main && phases.life(block).order == 0; });
  if (at_failure) {
    keep_held_blocks(live, phases);
  } else {
    std::erase_if(phases.blocks, [](const AgedBlock& block) { return !block.main; });
  }
  if (refused) {
    phases.refused = *refused;
    phases.refused.step = phases.step();
  }
  phases.demand = phases.refused.bytes;
  for (const AgedBlock& block : phases.blocks) phases.demand += block.main ? block.bytes : 0;
  if (!loop || phases.step() < 2) return phases;

  phases.counts_steps = loop->exact;
  const uint64_t usual = (phases.allocations - phases.before_loop - phases.in_last_step) / (phases.step() - 1);
  phases.still_looping = (refused && phases.life(*refused).in_loop) || phases.in_last_step <= 2 * usual + 1;
  if (at_failure && refused && loop->exact && !inherits && subject.store.coverage.has_every_event() &&
      failed_in_loop(phases))
    phases.failed_step = phases.step();
  return phases;
}

}  // namespace whyoom
