#include "analyzer/whatif/replayer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "analyzer/parallel.h"
#include "analyzer/whatif/allocator.h"
#include "analyzer/whatif/pool_model.h"

namespace whyoom {
namespace {

using Kind = PoolStep::Kind;

// Not the number of cores: an answer must not depend on the machine.
constexpr uint64_t kProbesPerPass = 2;

// One variant's model, and what has become of it.
class Trial {
 public:
  Trial(Variant variant, const Allocator& allocator, bool checks)
      : variant_(std::move(variant)), allocator_(allocator), checks_(checks), model_(allocator.make_model()) {
    if (checks) model_->follow_recording();
    outcome_.name = variant_.name;
  }

  bool is_running() const { return !outcome_.stop && !divergence_; }
  const Message& divergence() const { return divergence_; }

  void play(const Batch& batch) {
    for (const PoolStep& step : batch.steps) {
      play(step, batch);
      if (!is_running()) return;
    }
  }

  Outcome finish() {
    outcome_.peak_reserved = model_->peak_reserved();
    outcome_.peak_allocated = model_->peak_allocated();
    outcome_.retries = model_->retries();
    return outcome_;
  }

 private:
  void play(const PoolStep& step, const Batch& batch) {
    switch (step.kind) {
      case Kind::kAllocate:
        return allocate(step);
      case Kind::kLetGo:
        return model_->let_go(step.slot);
      case Kind::kFree:
        return model_->free(step.slot);
      case Kind::kEmptyCache:
        return model_->empty_cache();
      case Kind::kRetireLane:
        return model_->retire(step.lane);
      case Kind::kConfigure:
        return configure(batch.configs[step.slot]);
      case Kind::kAdopt:
        return adopt(step, batch.start);
      case Kind::kPeak:
        return measure(step);
      case Kind::kSurvived:
        return ask_again(step);
      case Kind::kFailure:
        return try_failure(step);
      case Kind::kOutsideFailure:
        return try_outside_failure(step);
    }
  }

  void configure(const PoolConfig& recorded) {
    config_ = recorded;
    allocator_.apply(variant_, config_);
    if (variant_.limit) config_.limit = *variant_.limit;
    if (variant_.capacity) {
      config_.card_bytes = config_.card_bytes != 0 ? std::max(config_.card_bytes, *variant_.capacity) : 0;
      if (config_.limit != kUnlimited) config_.limit = *variant_.capacity;
    }
    keeps_layout_ = config_.expandable == recorded.expandable && config_.grows == recorded.grows &&
                    (config_.family == PoolFamily::kCaching || config_.grows || config_.limit == recorded.limit);
    model_->configure(config_);
  }

  // Under other rules the blocks that were found would lie elsewhere. All that can be done is to place them anew.
  void adopt(const PoolStep& step, const Layout& layout) {
    if (checks_ ||
        (keeps_layout_ && layout.reserved <= std::min(room(step), round_up(config_.limit, config_.region_unit))))
      return model_->adopt(layout);
    PoolStep request{.time = step.time, .room = step.room};
    for (; request.slot < layout.blocks.size() && is_running(); ++request.slot) {
      request.lane = config_.family == PoolFamily::kCaching ? layout.blocks[request.slot].lane : 0;
      request.bytes = layout.blocks[request.slot].requested;
      allocate(request);
    }
  }

  uint64_t room(const PoolStep& step) const { return variant_.capacity.value_or(step.room); }

  uint64_t bytes(const PoolStep& step) const {
    if (variant_.more_samples == 0) return step.bytes;
    const double more = step.bytes_per_sample * static_cast<double>(variant_.more_samples);
    return static_cast<uint64_t>(std::clamp(std::round(static_cast<double>(step.bytes) + more), 1.0, 0x1p60));
  }

  // The unchanged replay gets from the driver exactly what the recording did.
  std::optional<uint64_t> ask(const PoolStep& step) {
    return model_->allocate(step, bytes(step), checks_ ? step.answer.granted : room(step));
  }

  void check(const PoolStep& step, std::optional<uint64_t> address) {
    ++requests_;
    const bool met = step.kind == Kind::kAllocate;
    const char* difference = address.has_value() != met                   ? met ? "model.refuses" : "model.meets"
                             : met && *address != step.answer.address     ? "model.moves"
                             : model_->reserved() != step.answer.reserved ? "model.reserves"
                                                                          : nullptr;
    if (difference != nullptr)
      divergence_ = {"obstacle.diverges", requests_, step.bytes, step.time, Message(difference)};
  }

  void stop(const PoolStep& step, bool earlier, bool outside) {
    measure(step);
    outcome_.spare.reset();
    outcome_.passes_failure = false;
    outcome_.stop = {step.time, bytes(step), earlier, outside};
  }

  void allocate(const PoolStep& step) {
    if (step.others_grew && model_->reserved() > room(step) && !checks_) return stop(step, true, true);
    const std::optional<uint64_t> address = ask(step);
    if (checks_) return check(step, address);
    if (!address) stop(step, true, false);
  }

  // The job got by without this block, so if it is granted now, it is not held for long.
  void ask_again(const PoolStep& step) {
    const std::optional<uint64_t> address = ask(step);
    if (checks_) check(step, address);
    outcome_.survived_met += address.has_value();
    model_->free(PoolModel::kPassingSlot);
  }

  void try_failure(const PoolStep& step) {
    const std::optional<uint64_t> address = ask(step);
    // A request that is too large to be tried leaves the cache as it is.
    if (checks_ && (address || step.bytes < uint64_t{1} << 60)) check(step, address);
    if (!address) return stop(step, false, false);
    measure(step);
    outcome_.passes_failure = true;
  }

  void try_outside_failure(const PoolStep& step) {
    if (variant_.empties_cache) model_->empty_cache();
    const uint64_t left = room(step) - std::min(room(step), model_->reserved());
    // A call that names no size needs more than was left, and that is all that is known.
    if (checks_ || step.bytes == 0 || left < step.bytes) return stop(step, false, true);
    measure(step);
    outcome_.passes_failure = true;
    if (outcome_.capacity) outcome_.spare = left - step.bytes;
  }

  void measure(const PoolStep& step) {
    const uint64_t capacity = std::min(room(step), config_.limit_at(model_->reserved()));
    if (capacity == kUnlimited) return;
    outcome_.capacity = capacity;
    outcome_.spare = model_->largest_request(step.lane, room(step));
  }

  Variant variant_;
  const Allocator& allocator_;
  bool checks_;
  std::unique_ptr<PoolModel> model_;
  PoolConfig config_;
  bool keeps_layout_ = true;
  Outcome outcome_;
  uint64_t requests_ = 0;
  Message divergence_;
};

void play_all(std::vector<Trial>& trials, const Batch& batch) {
  std::vector<Trial*> running;
  for (Trial& trial : trials) {
    if (trial.is_running()) running.push_back(&trial);
  }
  for_each_in_parallel(running.size(), [&](size_t index) { running[index]->play(batch); });
}

}  // namespace

std::vector<Outcome> Replayer::run(const std::vector<Variant>& variants) {
  if (obstacle_) return {};
  const bool checks = !unchanged_;
  std::vector<Trial> trials;
  trials.reserve(variants.size() + 1);
  for (const Variant& variant : variants) trials.emplace_back(variant, pool_.allocator(), false);
  if (checks) trials.emplace_back(Variant{.name = "variant.recorded"}, pool_.allocator(), true);

  bool restart = true;
  const StreamFacts facts = stream_steps(pool_, [&](Batch& batch) {
    if (annotate_) annotate_(batch, std::exchange(restart, false));
    play_all(trials, batch);
    return checks ? trials.back().is_running() : std::ranges::any_of(trials, &Trial::is_running);
  });
  if (checks) {
    facts_ = facts;
    obstacle_ = trials.back().divergence();
    if (!obstacle_ && facts.requests == 0 && (facts.late_start || pool_.failure == nullptr)) {
      obstacle_ = "obstacle.no_requests";
    }
    if (obstacle_) return {};
    unchanged_ = trials.back().finish();
    trials.pop_back();
  }
  std::vector<Outcome> outcomes;
  outcomes.reserve(trials.size());
  for (Trial& trial : trials) outcomes.push_back(trial.finish());
  return outcomes;
}

std::optional<Boundary> find_least(Replayer& replayer, const Search& search) {
  std::optional<Boundary> found;
  uint64_t low = search.low;
  // The answer is mostly close to `low`, so the steps start small.
  uint64_t stride = std::max(search.precision, low / 64);
  while (found ? found->value - low > search.precision : low < search.most) {
    std::vector<uint64_t> values;
    for (uint64_t probe = 1; probe <= kProbesPerPass; ++probe) {
      const uint64_t value = std::min(
          search.most,
          round_up(low + (found ? (found->value - low) * probe / (kProbesPerPass + 1) : stride), search.precision));
      if (value > (values.empty() ? low : values.back()) && (!found || value < found->value)) values.push_back(value);
      stride = std::min(stride * 4, search.most);
    }
    if (values.empty()) break;
    std::vector<Variant> variants;
    std::ranges::transform(values, std::back_inserter(variants), search.variant);
    const std::vector<Outcome> outcomes = replayer.run(variants);
    if (outcomes.empty()) return std::nullopt;
    for (size_t index = 0; index < values.size(); ++index) {
      if (outcomes[index].stop.has_value() == search.wants_failure) {
        found = {values[index], outcomes[index]};
        break;
      }
      low = values[index];
    }
  }
  return found;
}

}  // namespace whyoom
