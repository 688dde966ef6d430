#include "importers/snapshot/snapshot.h"

#include <fmt/core.h>

#include <algorithm>
#include <list>

#include "importers/snapshot/pickle.h"
#include "importers/snapshot/pool_replay.h"

namespace whyoom::importers {
namespace snapshot {
namespace {

// Before 2.2, entries have no times, and this is 0.
uint64_t first_unix_us(const Contents& contents) {
  std::optional<uint64_t> first;
  for (const auto& [device, pool] : contents.pools) {
    if (pool.history.empty()) continue;
    const uint64_t time = contents.entry(pool.history.front()).unix_us;
    first = std::min(first.value_or(time), time);
  }
  return first.value_or(0);
}

trace::Process process_starting(uint64_t unix_us) {
  trace::Process process;
  process.set_start_unix_us(unix_us);
  return process;
}

using Openings = std::map<int, OpeningState>;

std::optional<Openings> find_openings(const Contents& contents) {
  Openings openings;
  for (const auto& [device, pool] : contents.pools) {
    std::optional<OpeningState> opening = find_opening_state(contents, pool);
    if (!opening) return std::nullopt;
    openings[device] = std::move(*opening);
  }
  return openings;
}

Openings drop_histories(Contents& contents) {
  Openings openings;
  for (auto& [device, pool] : contents.pools) {
    pool.history = {};
    openings[device] = {pool.segments, pool.blocks};
  }
  return openings;
}

class Importer {
 public:
  explicit Importer(const Contents& contents)
      : contents_(contents),
        start_(first_unix_us(contents)),
        builder_(process_starting(start_)),
        origins_(contents, builder_) {}

  std::unique_ptr<TraceFile> run(const std::filesystem::path& path, Openings openings, bool histories_dropped) && {
    builder_.note(0, [&](trace::Note& note) {
      trace::Framework& framework = *note.mutable_framework();
      framework.set_name("pytorch");
      framework.set_backend("native");
      framework.set_directory(origins_.framework_directory());
    });
    add_settings();
    for (auto& [device, opening] : openings) {
      if (device != kHost) builder_.add_device(device);
      pools_.emplace_back(contents_, device, std::move(opening), origins_, builder_).open();
    }
    replay_in_order();
    // _record_memory_history(True) keeps one entry, which says nothing of what came before it.
    const bool has_history = entries_ > 1 || (entries_ == 1 && !any_pool(&PoolReplay::starts_late));
    builder_.add_import("snapshot", path, caveats(has_history, histories_dropped), !has_history,
                        any_pool(&PoolReplay::starts_late));
    return std::move(builder_).finish(path);
  }

 private:
  template <class Predicate>
  bool any_pool(const Predicate& predicate) const {
    return std::ranges::any_of(pools_, predicate);
  }

  void add_setting(const char* name, std::string_view value) {
    if (value.empty()) return;
    builder_.note(0, [&](trace::Note& note) {
      note.mutable_setting()->set_name(name);
      note.mutable_setting()->set_value(std::string(value));
    });
  }

  // The text is only the last one that was applied, so settings that it does not mention are spelled out too.
  void add_settings() {
    const pickle::Store& store = contents_.store;
    const auto setting = [&](std::string_view key) { return store.find(contents_.settings, key); };
    const std::string_view stated = store.text(setting("PYTORCH_CUDA_ALLOC_CONF"));
    std::string all(stated);
    const auto add = [&](std::string_view name, const auto& value) {
      if (stated.find(name) == std::string_view::npos)
        all += fmt::format("{}{}:{}", all.empty() ? "" : ",", name, value);
    };
    const bool has_expandable = std::ranges::any_of(contents_.pools, [](const auto& pool) {
      return std::ranges::any_of(pool.second.segments, &ListedSegment::expandable);
    });
    if (contents_.settings.is_dict() ? setting("expandable_segments").count() != 0 : has_expandable) {
      add("expandable_segments", "True");
    }
    if (const uint64_t bytes = setting("max_split_size").count()) add("max_split_size_mb", bytes >> 20);
    if (const Value share = setting("garbage_collection_threshold");
        share.kind() == pickle::Kind::kReal && share.real() > 0) {
      add("garbage_collection_threshold", fmt::format("{:g}", share.real()));
    }
    add_setting("PYTORCH_CUDA_ALLOC_CONF", all);
  }

  // Opening states are at time 0. Entries without times are a microsecond apart.
  void replay_in_order() {
    std::vector<PoolReplay*> unfinished;
    for (PoolReplay& pool : pools_) {
      if (!pool.done()) unfinished.push_back(&pool);
    }
    while (!unfinished.empty()) {
      const auto next = std::ranges::min_element(unfinished, {}, &PoolReplay::next_unix_us);
      const uint64_t unix_us = (*next)->next_unix_us();
      time_ = start_ == 0 ? time_ + 1 : std::max(time_, std::max(unix_us, start_) - start_ + 1);
      (*next)->step(time_);
      ++entries_;
      if ((*next)->done()) unfinished.erase(next);
    }
  }

  std::vector<std::string> caveats(bool has_history, bool histories_dropped) const {
    std::vector<std::string> all{
        "A snapshot shows only PyTorch's pool: not the card's size, other processes, libraries' own memory, a cap on "
        "the pool, or how the job ended."};
    if (histories_dropped) {
      all.emplace_back(
          "The history leaves out allocations or frees, so it cannot be replayed. Only the moment of the snapshot is "
          "shown, and the peak and any failure are unknown.");
    } else if (!has_history && entries_ != 0) {
      all.emplace_back(
          "The history has one entry, so it shows one moment, and the peak and any earlier failure are unknown. Pass "
          "max_entries to torch.cuda.memory._record_memory_history().");
    } else if (!has_history) {
      all.emplace_back(
          "The snapshot has no history, so it shows one moment, and the peak and any failure are unknown. "
          "torch.cuda.memory._record_memory_history() turns it on.");
    }
    if (has_history && any_pool(&PoolReplay::starts_late)) {
      all.emplace_back(
          "The history starts after the job did, because it wrapped or was turned on late. An earlier peak or failure "
          "would not show.");
    }
    if (any_pool([](const PoolReplay& pool) { return !pool.reached_listed_state(); })) {
      all.emplace_back(
          "The history stops before the snapshot was taken, or skips some actions. What it never mentions may be "
          "miscounted.");
    }
    if (any_pool(&PoolReplay::rounds_differently)) {
      all.emplace_back(
          "The pool had settings that the snapshot does not give, so freed blocks' rounding is estimated.");
    }
    if (has_history && start_ == 0)
      all.emplace_back("The history has no times, so each entry counts as a microsecond.");
    if (!origins_.saw_python_frames() && !pools_.empty()) all.emplace_back("The snapshot holds no Python stacks.");
    return all;
  }

  const Contents& contents_;
  const uint64_t start_;
  TraceBuilder builder_;
  Origins origins_;
  std::list<PoolReplay> pools_;
  uint64_t time_ = 0;
  uint64_t entries_ = 0;
};

}  // namespace
}  // namespace snapshot

bool is_snapshot(std::string_view head) { return pickle::has_pickle_header(head); }

std::unique_ptr<TraceFile> import_snapshot(ByteStream& input) {
  try {
    snapshot::Contents contents;
    snapshot::read_contents(input, contents);
    std::optional<snapshot::Openings> openings = snapshot::find_openings(contents);
    const bool contradictory = !openings;
    if (contradictory) openings = snapshot::drop_histories(contents);
    return snapshot::Importer(contents).run(input.path(), std::move(*openings), contradictory);
  } catch (const InputError& error) {
    input.fail(error.what());
  }
}

}  // namespace whyoom::importers
