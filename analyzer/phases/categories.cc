#include "analyzer/phases/phases.h"

#include <utility>

#include "analyzer/phases/loop.h"

namespace whyoom {
namespace {

constexpr uint64_t kFewestLayers = 3;
constexpr uint64_t kSmallestWeight = 1024;

struct LiveAtPlace {
  uint64_t old = 0;
  uint64_t old_blocks = 0;
  uint64_t like_gradients = 0;
};

class Sorter {
 public:
  Sorter(const Lifetimes& lifetimes, const Places& places)
      : lifetimes_(lifetimes), places_(places), live_(lifetimes.places.size()) {
    for (const AgedBlock& block : lifetimes.blocks) {
      if (!block.main) continue;
      if (block.step + 2 <= lifetimes.steps.current().number) {
        live_[block.place].old += block.bytes;
        ++live_[block.place].old_blocks;
      }
      if (lifetimes.gradient_sizes.contains(block.bytes)) live_[block.place].like_gradients += block.bytes;
    }
    for (const PlaceLife& life : lifetimes.places) {
      if (life.role != Role::kModel || life.order == 0) continue;
      model_began_ = std::min(model_began_, life.order);
      if (!life.met_backward) new_model_began_ = std::min(new_model_began_, life.order);
    }
  }

  Category category_of(uint32_t place) const {
    if (place >= lifetimes_.places.size()) return category_of(place, {.role = places_[place].role}, {});
    return category_of(place, lifetimes_.places[place], live_[place]);
  }

 private:
  Category category_of(uint32_t place, const PlaceLife& life, const LiveAtPlace& live) const {
    switch (life.role) {
      case Role::kWeights:
        return Category::kParameters;
      case Role::kBackward:
        return Category::kGradients;
      case Role::kOptimizer:
        return is_optimizer_state(place, life) ? Category::kOptimizerState : Category::kTemporaries;
      case Role::kModel:
        // A library's workspace is one old block among a line's activations.
        return live.old_blocks > 2 && is_kept(life, live) ? Category::kOther : in_a_pass(life);
      case Role::kPlain:
        return plain(place, life, live);
      default:
        return Category::kOther;
    }
  }

  static bool is_kept(const PlaceLife& life, const LiveAtPlace& live) { return live.old * 2 > life.live; }

  bool is_optimizer_state(uint32_t place, const PlaceLife& life) const {
    if (life.active_steps != 0) return !life.in_loop || life.carried != 0;
    // In its first update, nothing has been freed yet.
    return life.passing <= life.live && (places_[place].marks & kUpdates) == 0;
  }

  bool has_steps() const { return lifetimes_.steps.current().number != 0; }

  Category in_a_pass(const PlaceLife& life) const {
    if (life.rises >= kFewestRises && !life.met_backward) return Category::kOther;
    const bool trains = life.met_backward && (life.in_loop || !has_steps() || life.role != Role::kModel);
    return trains && life.saved * 4 < life.passing ? Category::kTemporaries : Category::kActivations;
  }

  Category plain(uint32_t place, const PlaceLife& life, const LiveAtPlace& live) const {
    const bool set_up = has_steps() ? life.first_step == 0 && !life.in_loop : life.order < model_began_;
    // An input may have a gradient's size too, so this is for models without a class, and for constructors.
    if (set_up && live.like_gradients * 2 > life.live && (model_began_ == UINT64_MAX || places_[place].constructs)) {
      return Category::kParameters;
    }
    if (is_kept(life, live) || life.rises >= kFewestRises) return Category::kOther;
    if (set_up)
      return !has_steps() && model_began_ == UINT64_MAX && life.met_backward ? in_a_pass(life) : Category::kOther;
    if (life.met_backward) return life.in_loop || life.carried == 0 ? in_a_pass(life) : Category::kOther;
    if (life.order > new_model_began_) return Category::kActivations;
    return life.in_loop ? Category::kTemporaries : Category::kOther;
  }

  const Lifetimes& lifetimes_;
  const Places& places_;
  std::vector<LiveAtPlace> live_;
  uint64_t model_began_ = UINT64_MAX;
  uint64_t new_model_began_ = UINT64_MAX;  // since the last backward pass
};

}  // namespace

Categories find_categories(const Lifetimes& lifetimes, Places& places) {
  const Sorter sorter(lifetimes, places);
  Categories categories;
  WordMap<Category> by_place;
  for (const auto& [site, definition] : places.catalog().sites.all()) {
    const uint32_t place = places.find(site).place;
    const auto known = by_place.find(place);
    categories.by_site[site] = known != by_place.end() ? known->second : by_place[place] = sorter.category_of(place);
  }
  for (const AgedBlock& block : lifetimes.blocks) {
    if (block.main && categories.of(block.site, block.bytes) == Category::kParameters) {
      categories.parameter_sizes.insert(block.bytes);
    }
  }
  return categories;
}

bool recast_loop_over_layers(Lifetimes& lifetimes, const Census& census, const Loop& loop) {
  const uint64_t turns = lifetimes.steps.current().number;
  if (lifetimes.saw_backward || census.runs() != 0 || turns < kFewestLayers) return false;
  const std::vector<PlaceCount>& counts = census.heap(loop.heap).places;
  for (uint32_t place = 0; place < counts.size(); ++place) {
    const bool has_layers_inside = census.places()[place].role == Role::kModel && counts[place].visits >= 2 * turns;
    if (has_layers_inside) return false;
  }

  std::map<uint64_t, uint64_t> count_by_size;
  uint64_t before_loop = 0;
  for (const AgedBlock& block : lifetimes.blocks) {
    if (!block.main || block.step != 0) continue;
    ++count_by_size[block.bytes];
    before_loop += block.bytes;
  }
  const auto is_weight = [&](uint64_t bytes) {
    return bytes >= kSmallestWeight && count_by_size[bytes] >= turns &&
           count_by_size[bytes] * bytes * 10 >= before_loop;
  };
  bool found = false;
  for (const AgedBlock& block : lifetimes.blocks) {
    if (!block.main || block.step != 0 || !is_weight(block.bytes)) continue;
    found = true;
    if (Role& role = lifetimes.places[block.place].role; role == Role::kPlain) role = Role::kWeights;
  }
  if (!found) return false;

  for (PlaceLife& life : lifetimes.places) {
    if (std::exchange(life.in_loop, false)) life.role = Role::kModel;
    life.rises = 0;
  }
  for (AgedBlock& block : lifetimes.blocks) block.step = 0;
  lifetimes.steps = {};
  lifetimes.bursts.clear();
  return true;
}

}  // namespace whyoom
