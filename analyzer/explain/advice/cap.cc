// The limit on a pool: one that the job set, or the one that JAX picks unasked.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/explain/advice/adviser.h"

namespace whyoom {
namespace {

constexpr uint64_t kWhole = 100;  // caps are advised in hundredths of the card
constexpr Version kJaxHasShortVariable{0, 5};

class CapAdvice {
 public:
  explicit CapAdvice(Adviser& adviser)
      : adviser_(adviser),
        pool_(adviser.pool),
        card_(adviser.scene.device.total_bytes),
        limit_(adviser.request.limit),
        room_(std::min(adviser.held() + adviser.row(RowKind::kFree), card_)),
        growth_(std::min(std::max(adviser.request.growth, adviser.request.requested.value_or(0)), kUnlimited)) {}

  void give() {
    const bool is_the_cause = adviser_.report.verdict.cause == Cause::kConfiguredLimit;
    if (card_ < kWhole || limit_ == 0 || limit_ > card_ || !adviser_.knows(RowKind::kFree)) {
      if (is_the_cause) {
        give_without_figures();
      } else if (pool_.framework == "jax" && adviser_.setting(jax_variable()).empty() &&
                 adviser_.report.verdict.cause == Cause::kCapacity) {
        adviser_.last_resorts.push_back({fmt::format(
            "Before 0.12, JAX uses only 75% of a card unless {} says otherwise. If it is not set, try 0.90.",
            jax_variable())});
      }
      return;
    }
    // BFC takes all that it may, so something must be left for libraries and kernels.
    const uint64_t reserve = uses_bfc(pool_.framework) ? std::max(card_ / 20, std::min(kGiB, card_ / 10)) : 0;
    uint64_t most = (room_ - std::min(room_, reserve)) * kWhole / card_;
    if (!is_the_cause && (pool_.framework != "jax" || most <= share_of(limit_) + 1)) return;
    const uint64_t enough = hundredths_for(adviser_.held() + growth_);
    if (is_the_cause) most = std::max(most, std::min(enough, room_ * kWhole / card_));

    const uint64_t tensors =
        adviser_.row(RowKind::kLiveTensors, pool_.framework) + adviser_.request.requested.value_or(0);
    if (!is_the_cause && tensors > bytes_for(most)) return;
    Remedy remedy = spell(most);
    const bool removes = !uses_bfc(pool_.framework);
    const Variant raised{.name = removes ? "no cap" : "a cap of " + format_bytes(bytes_for(most)),
                         .limit = removes ? kUnlimited : bytes_for(most)};
    const std::vector<Outcome> outcomes = adviser_.replay(adviser_.replayer, {raised});
    if (outcomes.empty()) {
      if (!is_the_cause && enough > most) return;
      remedy.text += fmt::format(" (not replayed). {} is enough for this request.", amount(std::min(enough, kWhole)));
      remedy.limit = bytes_for(std::min(enough, kWhole));
    } else if (outcomes.front().stop) {
      if (is_the_cause) adviser_.suggest(fmt::format("Raise or remove the cap: {}.", where_it_is_set()));
      if (!is_the_cause) adviser_.rule_out("Raising the cap to " + amount(most), outcomes.front());
      return;
    } else {
      remedy.replay = outcomes.front();
      remedy.text += fmt::format(" (replayed: {}).", remedy.replay->summary());
      const auto capped = [&](uint64_t share) { return Variant{.limit = bytes_for(share)}; };
      const uint64_t too_little = std::max(limit_, std::min(tensors, card_)) * kWhole / card_;
      if (const std::optional<Boundary> least =
              find_least(adviser_.replayer, {too_little, removes ? kWhole : most, 1, capped})) {
        remedy.limit = bytes_for(least->value);
        remedy.text += fmt::format(" The least that gets past it is {}.", amount(least->value));
      }
    }
    adviser_.best.push_back(std::move(remedy));
  }

 private:
  uint64_t bytes_for(uint64_t share) const {
    const auto bytes = static_cast<uint64_t>(static_cast<double>(share) / kWhole * static_cast<double>(card_));
    return pool_.framework == "tensorflow" ? bytes / (2 * kMiB) * (2 * kMiB) : bytes;
  }
  uint64_t hundredths_for(uint64_t bytes) const { return (std::min(bytes, card_) + 2 * kMiB) * kWhole / card_ + 1; }
  uint64_t share_of(uint64_t bytes) const { return (bytes * kWhole + card_ / 2) / card_; }
  static std::string fraction(uint64_t share) { return fmt::format("{:.2f}", static_cast<double>(share) / kWhole); }

  std::string amount(uint64_t share) const {
    if (pool_.framework == "cupy") return format_bytes(bytes_for(share));
    if (pool_.framework == "tensorflow") return fmt::format("{} MiB ({})", bytes_for(share) / kMiB, fraction(share));
    return fmt::format("{} ({})", fraction(share), format_bytes(bytes_for(share)));
  }

  // JAX refuses to start with both.
  std::string jax_variable() const {
    const std::string old_name = "XLA_PYTHON_CLIENT_MEM_FRACTION";
    const bool old = !adviser_.setting(old_name).empty() || (pool_.version && *pool_.version < kJaxHasShortVariable);
    return old && adviser_.setting("XLA_CLIENT_MEM_FRACTION").empty() ? old_name : "XLA_CLIENT_MEM_FRACTION";
  }

  std::optional<Alternative> torch_variable_without_cap() const {
    const std::string key = "per_process_memory_fraction";
    const uint64_t time = adviser_.scene.moment.time;
    if (pool_.framework != "pytorch" || pool_.torch_settings(time).in_variable.find(key) == std::string::npos)
      return std::nullopt;
    return change_torch_settings(pool_, 0, Alternative::Kind::kUndo, "", {key});
  }

  std::string where_it_is_set() const {
    if (pool_.framework == "jax") return jax_variable();
    if (pool_.framework == "cupy") {
      return !adviser_.setting("CUPY_GPU_MEMORY_LIMIT").empty() ? "CUPY_GPU_MEMORY_LIMIT"
                                                                : "the pool's set_limit call or CUPY_GPU_MEMORY_LIMIT";
    }
    if (pool_.framework == "pytorch") {
      return torch_variable_without_cap() ? "per_process_memory_fraction"
                                          : "the call of torch.cuda.set_per_process_memory_fraction";
    }
    if (adviser_.request.device == kHost) return "TF_CPU_BFC_MEM_LIMIT_IN_MB";
    if (pool_.version && pool_.version->first < 2) return "gpu_options.per_process_gpu_memory_fraction";
    return "memory_limit in tf.config.LogicalDeviceConfiguration, or per_process_gpu_memory_fraction";
  }

  Remedy spell(uint64_t most) const {
    if (pool_.framework == "jax") {
      const std::string name = jax_variable();
      return {fmt::format("Set {}, up from {}", assignment(name, fraction(most)), fraction(share_of(limit_))),
              {{name, fraction(most)}}};
    }
    if (pool_.framework == "tensorflow") {
      return {fmt::format("Raise the cap from {} MiB ({}) to {}, with {}", limit_ / kMiB, fraction(share_of(limit_)),
                          amount(most), where_it_is_set())};
    }
    if (const std::optional<Alternative> change = torch_variable_without_cap())
      return {change->instruction, change->environment};
    return {fmt::format(
        "Remove {}, which caps the pool at {}", where_it_is_set(),
        pool_.framework == "cupy" ? format_bytes(limit_) : fmt::format("{} of the card", fraction(share_of(limit_))))};
  }

  void give_without_figures() {
    std::string text = fmt::format("Raise or remove the cap: {}.", where_it_is_set());
    if (adviser_.held() != 0 && growth_ != 0) {
      text += fmt::format(" {} is enough for this request.", format_bytes(adviser_.held() + growth_));
    }
    adviser_.suggest(std::move(text));
  }

  Adviser& adviser_;
  const RecordedPool& pool_;
  const uint64_t card_;
  const uint64_t limit_;
  const uint64_t room_;
  const uint64_t growth_;
};

}  // namespace

void advise_on_cap(Adviser& adviser) { CapAdvice(adviser).give(); }

}  // namespace whyoom
