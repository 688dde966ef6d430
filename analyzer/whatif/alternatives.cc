#include "analyzer/whatif/alternatives.h"

#include <fmt/format.h>

#include <algorithm>

#include "trace_format/input_error.h"

namespace whyoom {
namespace {

constexpr Version kHasExpandableSegments{2, 1};
constexpr Version kHasRounding{1, 12};
constexpr Version kHasMaxSplit{1, 10};
constexpr Version kHasGrowthVariable{1, 14};
constexpr Version kHasCollection{2, 0};

bool has(const RecordedPool& pool, Version since) { return !pool.version || *pool.version >= since; }

std::vector<SettingWord> words_of(const std::string& text) {
  try {
    return split_settings(text);
  } catch (const InputError&) {
    return {};
  }
}

Alternative set_variable(Alternative::Kind kind, const std::string& name, const std::string& value) {
  const std::string text = assignment(name, value);
  return {kind, {.name = text, .settings = text}, "Set " + text, {{name, value}}};
}

void list_for_torch(const RecordedPool& pool, uint64_t time, std::vector<Alternative>& list) {
  const PoolConfig config = pool.config(time);
  const auto add = [&](Alternative::Kind kind, const std::string& word, const std::vector<std::string>& without = {}) {
    list.push_back(change_torch_settings(pool, time, kind, word, without));
  };
  if (config.expandable) {
    add(Alternative::Kind::kNotExpandable, "expandable_segments:False");
  } else if (has(pool, kHasExpandableSegments)) {
    // PyTorch mishandles the two together.
    add(Alternative::Kind::kExpandable, "expandable_segments:True", {"max_split_size_mb"});
  }
  if (config.max_split != kUnlimited) {
    add(Alternative::Kind::kUndo, "", {"max_split_size_mb"});
  } else if (!config.expandable && config.large_segment <= 128 * kMiB && has(pool, kHasMaxSplit)) {
    add(Alternative::Kind::kMaxSplit, "max_split_size_mb:128");
  }
  if (std::ranges::max(config.divisions) > 1) {
    add(Alternative::Kind::kUndo, "", {"roundup_power2_divisions"});
  } else if (has(pool, kHasRounding)) {
    add(Alternative::Kind::kRounding, "roundup_power2_divisions:4");
  }
  if (config.limit != kUnlimited && config.collection_threshold == 0 && !config.expandable && has(pool, kHasRounding)) {
    add(Alternative::Kind::kCollection, "garbage_collection_threshold:0.6");
  }
}

void list_for_bfc(const RecordedPool& pool, uint64_t time, std::vector<Alternative>& list) {
  const PoolConfig config = pool.config(time);
  const Alternative::Kind kind = config.grows ? Alternative::Kind::kPreallocation : Alternative::Kind::kGrowth;
  if (pool.framework == "jax") {
    list.push_back(set_variable(kind, "XLA_PYTHON_CLIENT_PREALLOCATE", config.grows ? "true" : "false"));
  } else if (has(pool, kHasGrowthVariable)) {
    list.push_back(set_variable(kind, "TF_FORCE_GPU_ALLOW_GROWTH", config.grows ? "false" : "true"));
  } else {
    const std::string word = fmt::format("allow_growth={}", config.grows ? "False" : "True");
    list.push_back({kind, {.name = word, .settings = word}, "Set gpu_options." + word + " in the ConfigProto", {}});
  }
  if (pool.framework == "tensorflow" && config.grows && !config.collects && has(pool, kHasCollection)) {
    list.push_back(set_variable(Alternative::Kind::kCollection, "TF_ENABLE_GPU_GARBAGE_COLLECTION", "true"));
  }
}

}  // namespace

std::string assignment(const std::string& name, const std::string& value) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::ranges::count("_.,:=-", letter) != 0;
  };
  if (std::ranges::all_of(value, is_plain)) return name + "=" + value;
  std::string quoted;
  for (const char letter : value) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return name + "='" + quoted + "'";
}

Alternative change_torch_settings(const RecordedPool& pool, uint64_t time, Alternative::Kind kind,
                                  const std::string& word, const std::vector<std::string>& without) {
  const TorchSettings settings = pool.torch_settings(time);
  std::vector<std::string> kept;
  for (const auto& [key, value] : words_of(settings.calls.empty() ? settings.in_variable : settings.calls.back())) {
    if (std::ranges::count(without, key) == 0 && !word.starts_with(key + ":"))
      kept.push_back(fmt::format("{}:{}", key, value));
  }
  if (!word.empty()) kept.push_back(word);
  const std::string text = fmt::format("{}", fmt::join(kept, ","));

  Alternative change{kind, {.name = word.empty() ? "no " + without.front() : word, .settings = word, .drops = without}};
  if (!settings.calls.empty()) {
    // The call would undo a change to the variable.
    change.instruction = fmt::format("Pass \"{}\" to the job's call of _set_allocator_settings", text);
    return change;
  }
  change.environment[settings.variable] = text;
  change.instruction = word.empty() ? fmt::format("Take {} out of {}", without.front(), settings.variable)
                                    : "Set " + assignment(settings.variable, text);
  return change;
}

std::vector<Alternative> list_alternatives(const RecordedPool& pool, uint64_t time) {
  std::vector<Alternative> list;
  if (pool.history->catalog->heaps[pool.heap].memory() == trace::STREAM_ORDERED) return list;
  if (pool.framework == "pytorch") list_for_torch(pool, time, list);
  if (uses_bfc(pool.framework)) list_for_bfc(pool, time, list);
  return list;
}

}  // namespace whyoom
