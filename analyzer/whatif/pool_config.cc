#include "analyzer/whatif/pool_config.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>

#include "trace_format/input_error.h"

namespace whyoom {
namespace {

[[noreturn]] void refuse(const SettingWord& word, std::string_view wanted) {
  throw InputError(fmt::format("{} takes {}, not \"{}\"", word.key, wanted, word.value));
}

template <class Number>
std::optional<Number> to_number(std::string_view text) {
  Number number{};
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && rest == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

uint64_t mebibytes(const SettingWord& word, uint64_t least) {
  const std::optional<uint64_t> count = to_number<uint64_t>(word.value);
  if (!count || *count < least) refuse(word, fmt::format("a whole number of MiB, {} or more", least));
  return std::min(*count, kUnlimited / kMiB) * kMiB;
}

double fraction(const SettingWord& word) {
  const std::optional<double> share = to_number<double>(word.value);
  if (!share || !(*share > 0 && *share <= 1)) refuse(word, "a number above 0 and up to 1");
  return *share;
}

uint64_t share_of_card(const PoolConfig& config, const SettingWord& word) {
  const double share = fraction(word);
  if (config.card_bytes == 0) {
    throw InputError(fmt::format("{} needs the card's size, which this input lacks; use --capacity", word.key));
  }
  return static_cast<uint64_t>(share * static_cast<double>(config.card_bytes));
}

bool bfc_flag(const SettingWord& word) {
  if (word.value == "true" || word.value == "True") return true;
  if (word.value == "false" || word.value == "False") return false;
  refuse(word, "true or false");
}

uint64_t power_of_two(const SettingWord& word, const std::string& text) {
  const std::optional<uint64_t> number = to_number<uint64_t>(text);
  if (!number || (*number != 0 && !std::has_single_bit(*number))) refuse(word, "powers of two");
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

bool has_no_say_in_placement(std::string_view key) {
  return key.starts_with("pinned_") || key.starts_with("release_lock_on_") ||
         key == "graph_capture_record_stream_reuse";
}

void apply_torch(PoolConfig& config, const SettingWord& word) {
  const std::string& key = word.key;
  if (key == "expandable_segments") {
    if (word.value != "True" && word.value != "False") refuse(word, "True or False");
    config.expandable = word.value == "True";
  } else if (key == "max_split_size_mb") {
    config.max_split = mebibytes(word, config.large_segment / kMiB);
  } else if (key == "max_non_split_rounding_mb") {
    config.unsplit_slack = mebibytes(word, config.large_segment / kMiB);
  } else if (key == "large_segment_size_mb") {
    config.unsplit_slack = config.large_segment = std::min(mebibytes(word, 11), 1024 * kGiB);
  } else if (key == "garbage_collection_threshold") {
    config.collection_threshold = fraction(word);
    if (config.collection_threshold == 1) refuse(word, "a number between 0 and 1");
  } else if (key == "roundup_power2_divisions") {
    set_divisions(config, word);
  } else if (key == "per_process_memory_fraction") {
    config.limit = fraction(word) == 1 ? kUnlimited : share_of_card(config, word);
  } else if (key == "backend") {
    if (word.value != "native") throw InputError("only backend:native can be replayed; the driver places the others");
  } else if (!has_no_say_in_placement(key)) {
    throw InputError(
        fmt::format("\"{}\" is not a PyTorch setting that can be replayed. Those are expandable_segments, "
                    "max_split_size_mb, max_non_split_rounding_mb, large_segment_size_mb, roundup_power2_divisions, "
                    "garbage_collection_threshold and per_process_memory_fraction",
                    key));
  }
}

void apply_bfc(PoolConfig& config, const SettingWord& word) {
  const std::string& key = word.key;
  if (key == "allow_growth" || key == "TF_FORCE_GPU_ALLOW_GROWTH") {
    config.grows = bfc_flag(word);
  } else if (key == "XLA_PYTHON_CLIENT_PREALLOCATE") {
    config.grows = !bfc_flag(word);
    if (config.top_down) config.collects = config.grows;
    if (config.flexible_start != 0) config.limit = config.grows ? config.flexible_start : config.card_bytes;
  } else if (key == "garbage_collection" || key == "TF_ENABLE_GPU_GARBAGE_COLLECTION") {
    config.collects = bfc_flag(word);
  } else if (key == "memory_limit") {
    config.limit = mebibytes(word, 1);
  } else if (key == "per_process_gpu_memory_fraction" || key == "XLA_CLIENT_MEM_FRACTION" ||
             key == "XLA_PYTHON_CLIENT_MEM_FRACTION") {
    config.limit = share_of_card(config, word);
    config.flexible_start = 0;
    if (config.partitions) config.limit = (config.limit + 2 * kMiB - 1) / (2 * kMiB) * (2 * kMiB);
  } else {
    throw InputError(
        fmt::format("\"{}\" is not a TensorFlow or JAX setting that can be replayed. Those are "
                    "TF_FORCE_GPU_ALLOW_GROWTH, TF_ENABLE_GPU_GARBAGE_COLLECTION, memory_limit, "
                    "per_process_gpu_memory_fraction, XLA_PYTHON_CLIENT_PREALLOCATE and XLA_CLIENT_MEM_FRACTION",
                    key));
  }
}

// The bounds of other settings depend on large_segment_size_mb.
std::vector<SettingWord> in_order_of_effect(std::string_view text) {
  std::vector<SettingWord> words = split_settings(text);
  std::ranges::stable_partition(words, [](const SettingWord& word) { return word.key == "large_segment_size_mb"; });
  return words;
}

}  // namespace

std::vector<SettingWord> split_settings(std::string_view text) {
  std::vector<std::string> items(1);
  int depth = 0;
  for (const char letter : text) {
    depth += (letter == '[') - (letter == ']');
    if (letter == ',' && depth == 0) {
      items.emplace_back();
    } else if (letter != ' ' && letter != '\t') {
      items.back() += letter;
    }
  }
  std::vector<SettingWord> words;
  for (const std::string& item : items) {
    if (item.empty()) continue;
    const size_t separator = item.find_first_of(":=");
    if (separator == std::string::npos) throw InputError(fmt::format("a setting is NAME:VALUE, not \"{}\"", item));
    words.push_back({item.substr(0, separator), item.substr(separator + 1)});
  }
  return words;
}

void apply_settings(PoolConfig& config, std::string_view text) {
  for (const SettingWord& word : in_order_of_effect(text)) {
    (config.family == PoolFamily::kTorch ? apply_torch : apply_bfc)(config, word);
  }
}

void apply_recorded_settings(PoolConfig& config, std::string_view text) {
  // PyTorch forgets these three at each call, and keeps the others.
  config.max_split = kUnlimited;
  config.divisions.fill(0);
  config.collection_threshold = 0;
  // Whether a setting that is passed over mattered shows when the unchanged replay is checked.
  const auto if_known = [](const auto& action) {
    try {
      action();
    } catch (const InputError&) {
      return;
    }
  };
  if_known([&] {
    for (const SettingWord& word : in_order_of_effect(text)) if_known([&] { apply_torch(config, word); });
  });
}

void clear_setting(PoolConfig& config, std::string_view key) {
  if (key == "max_split_size_mb") config.max_split = kUnlimited;
  if (key == "roundup_power2_divisions") config.divisions.fill(0);
  if (key == "per_process_memory_fraction") config.limit = kUnlimited;
}

void clear_settings(PoolConfig& config) {
  config = {.card_bytes = config.card_bytes, .limit = config.limit, .release = config.release};
}

}  // namespace whyoom
