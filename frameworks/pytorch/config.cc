// PYTORCH_CUDA_ALLOC_CONF, as each release reads it.
#include <fmt/ranges.h>
#include <algorithm>
#include <bit>

#include "frameworks/pytorch/pytorch.h"

namespace whyoom::frameworks {
namespace {

constexpr char kCudaVariable[] = "PYTORCH_CUDA_ALLOC_CONF";
constexpr char kGeneralVariable[] = "PYTORCH_ALLOC_CONF";

uint64_t power_of_two(const SettingWord& word, const std::string& text) {
  const std::optional<uint64_t> number = to_count(text);
  if (!number || (*number != 0 && !std::has_single_bit(*number))) word.refuse("powers of two");
  return *number;
}

// One number, or "[256:1,512:2,>:4]". The first entry also covers all smaller sizes.
void set_divisions(PoolConfig& config, const SettingWord& word) {
  auto& divisions = config.divisions;
  if (!word.value.starts_with('[') || !word.value.ends_with(']')) return divisions.fill(power_of_two(word, word.value));
  divisions.fill(0);
  std::optional<size_t> last;
  for (const auto& [boundary, text] : split_settings(word.value.substr(1, word.value.size() - 2))) {
    const uint64_t count = power_of_two(word, text);
    if (boundary == ">") {
      std::fill(divisions.begin() + last.value_or(0) + !config.release.above_includes_last, divisions.end(), count);
      continue;
    }
    const size_t index = std::min<size_t>(std::countr_zero(power_of_two(word, boundary)), divisions.size() - 1);
    std::fill(divisions.begin() + (last ? index : 0), divisions.begin() + index + 1, count);
    last = index;
  }
}

void apply_word(PoolConfig& config, const SettingWord& word) {
  const std::string& key = word.key;
  if (key == "expandable_segments") {
    if (word.value != "True" && word.value != "False") word.refuse("True or False");
    config.expandable = word.value == "True";
  } else if (key == "max_split_size_mb") {
    config.max_split = word.mebibytes(config.large_segment / kMiB);
  } else if (key == "max_non_split_rounding_mb") {
    config.unsplit_slack = word.mebibytes(config.large_segment / kMiB);
  } else if (key == "large_segment_size_mb") {
    config.unsplit_slack = config.large_segment = std::min(word.mebibytes(11), 1024 * kGiB);
  } else if (key == "garbage_collection_threshold") {
    config.collection_threshold = word.fraction();
    if (config.collection_threshold == 1) word.refuse("a number between 0 and 1");
  } else if (key == "roundup_power2_divisions") {
    set_divisions(config, word);
  } else if (key == "per_process_memory_fraction") {
    config.limit = word.fraction() == 1 ? kUnlimited : word.share_of(config.card_bytes);
  } else if (key == "backend") {
    if (word.value != "native") throw InputError("only backend:native can be replayed; the driver places the others");
  } else if (!key.starts_with("pinned_") && !key.starts_with("release_lock_on_") &&
             key != "graph_capture_record_stream_reuse") {
    throw InputError(
        fmt::format("\"{}\" is not a PyTorch setting that can be replayed. Those are expandable_segments, "
                    "max_split_size_mb, max_non_split_rounding_mb, large_segment_size_mb, roundup_power2_divisions, "
                    "garbage_collection_threshold and per_process_memory_fraction",
                    key));
  }
}

// The bounds of other settings depend on large_segment_size_mb.
std::vector<SettingWord> in_order_of_effect(std::vector<SettingWord> words) {
  std::ranges::stable_partition(words, [](const SettingWord& word) { return word.key == "large_segment_size_mb"; });
  return words;
}

// PyTorch accepted the text, and may be newer than the model. Whether what is passed over mattered shows when the
// unchanged replay is checked.
std::vector<SettingWord> recorded_words(std::string_view text) try {
  return split_settings(text);
} catch (const InputError&) {
  return {};
}

void apply_recorded(PoolConfig& config, const SettingWord& word) try {
  apply_word(config, word);
} catch (const InputError&) {  // NOLINT(bugprone-empty-catch): see above
}

}  // namespace

TorchSettings torch_settings(const RecordedPool& pool, uint64_t time) {
  std::optional<std::string> cuda;
  std::optional<std::string> general;
  TorchSettings settings{kCudaVariable, {}, {}};
  for (const auto& [since, setting] : pool.store->settings) {
    if (setting.name() == kCudaVariable) cuda = setting.value();
    if (setting.name() == kGeneralVariable) general = setting.value();
    if (setting.name() == "allocator_settings" && since <= time) settings.calls.push_back(setting.value());
  }
  // PyTorch ignores the general variable when the other is set, even to nothing. 2.9 recommends it, but ignores it too.
  if (!cuda && general && pool.may_be_from({2, 10})) {
    settings.variable = kGeneralVariable;
    cuda = std::move(general);
  }
  // Only a recording tells a call from the environment.
  if (!pool.store->coverage.recorded && !settings.calls.empty()) cuda = settings.calls.back();
  settings.in_variable = cuda.value_or("");
  // PyTorch reads the variable through the same function.
  const auto first_own = std::ranges::find_if(settings.calls, [&](const auto& text) { return text != cuda; });
  settings.calls.erase(settings.calls.begin(), first_own);
  return settings;
}

void read_torch_config(const RecordedPool& pool, uint64_t time, PoolConfig& config) {
  config.release = {.oldest_first = pool.is_from({2, 12}),
                    .one_division_is_exact = !pool.may_be_from({2, 4}),
                    .private_pools_are_fixed = !pool.may_be_from({2, 5}),
                    .above_includes_last = !pool.may_be_from({2, 10})};
  TorchSettings settings = torch_settings(pool, time);
  settings.calls.insert(settings.calls.begin(), settings.in_variable);
  for (const std::string& text : settings.calls) {
    // PyTorch forgets these three at each call, and keeps the others.
    config.max_split = kUnlimited;
    config.divisions.fill(0);
    config.collection_threshold = 0;
    for (const SettingWord& word : in_order_of_effect(recorded_words(text))) apply_recorded(config, word);
  }
  for (const auto& [since, setting] : pool.store->settings) {
    if (since > time || setting.name() != fmt::format("memory_fraction[{}]", pool.device)) continue;
    config.limit = kUnlimited;
    apply_recorded(config, {"per_process_memory_fraction", setting.value()});
  }
}

void apply_torch_variant(const Variant& variant, PoolConfig& config) {
  if (variant.replaces_settings)
    config = {
        .family = config.family, .card_bytes = config.card_bytes, .limit = config.limit, .release = config.release};
  if (variant.drops == "max_split_size_mb") config.max_split = kUnlimited;
  if (variant.drops == "roundup_power2_divisions") config.divisions.fill(0);
  if (variant.drops == "per_process_memory_fraction") config.limit = kUnlimited;
  for (const SettingWord& word : in_order_of_effect(split_settings(variant.settings))) apply_word(config, word);
}

Alternative change_torch_settings(const RecordedPool& pool, uint64_t time, Alternative::Kind kind,
                                  const std::string& word, const std::string& without) {
  const TorchSettings settings = torch_settings(pool, time);
  std::vector<std::string> kept;
  for (const auto& [key, value] :
       recorded_words(settings.calls.empty() ? settings.in_variable : settings.calls.back())) {
    if (key != without && !word.starts_with(key + ":")) kept.push_back(fmt::format("{}:{}", key, value));
  }
  if (!word.empty()) kept.push_back(word);
  const std::string text = fmt::format("{}", fmt::join(kept, ","));
  const Variant variant{spelled("{?0 {0}|no {1}}", word, without), word, without};
  // A call would undo a change to the variable.
  if (!settings.calls.empty())
    return {kind, variant, spelled("Pass \"{0}\" to the job's call of _set_allocator_settings", text)};
  return {kind,
          variant,
          word.empty() ? spelled("Take {0} out of {1}", without, settings.variable)
                       : spelled("Set {0}", assignment(settings.variable, text)),
          {{settings.variable, text}}};
}

}  // namespace whyoom::frameworks
