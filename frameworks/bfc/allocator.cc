#include "frameworks/bfc/allocator.h"

#include <algorithm>

namespace whyoom::frameworks {
namespace {

bool flag(const SettingWord& word) {
  if (word.value == "true" || word.value == "True") return true;
  if (word.value == "false" || word.value == "False") return false;
  word.refuse("true or false");
}

std::optional<Alternative> find_growth(const RecordedPool& pool, uint64_t time) {
  const std::vector<Alternative> changes = pool.alternatives(time);
  const auto growth = std::ranges::find(changes, Alternative::Kind::kGrowth, &Alternative::kind);
  return growth != changes.end() ? std::optional(*growth) : std::nullopt;
}

}  // namespace

const trace::PoolPolicy& BfcAllocator::policy_of(const RecordedPool& pool, uint64_t time) {
  const trace::PoolPolicy* policy = pool.policy(time);
  return policy != nullptr ? *policy : trace::PoolPolicy::default_instance();
}

void BfcAllocator::apply(const Variant& variant, PoolConfig& config) const {
  for (const SettingWord& word : split_settings(variant.settings)) {
    const std::string& key = word.key;
    if (key == "allow_growth" || key == "TF_FORCE_GPU_ALLOW_GROWTH") {
      config.grows = flag(word);
    } else if (key == "XLA_PYTHON_CLIENT_PREALLOCATE") {
      config.grows = !flag(word);
      if (config.top_down) config.collects = config.grows;
      if (config.flexible_start != 0) config.limit = config.grows ? config.flexible_start : config.card_bytes;
    } else if (key == "garbage_collection" || key == "TF_ENABLE_GPU_GARBAGE_COLLECTION") {
      config.collects = flag(word);
    } else if (key == "memory_limit") {
      config.limit = word.mebibytes(1);
    } else if (key == "per_process_gpu_memory_fraction" || key == "XLA_CLIENT_MEM_FRACTION" ||
               key == "XLA_PYTHON_CLIENT_MEM_FRACTION") {
      config.limit = round_up(word.share_of(config.card_bytes), config.partitions ? 2 * kMiB : 1);
      config.flexible_start = 0;
    } else {
      throw InputError(
          "\"" + key +
          "\" is not a TensorFlow or JAX setting that can be replayed. Those are TF_FORCE_GPU_ALLOW_GROWTH, "
          "TF_ENABLE_GPU_GARBAGE_COLLECTION, memory_limit, per_process_gpu_memory_fraction, "
          "XLA_PYTHON_CLIENT_PREALLOCATE and XLA_CLIENT_MEM_FRACTION");
    }
  }
}

bool BfcAllocator::release_idle(Adviser& adviser, const RecordedPool& holder, const Message& reason) const {
  const std::string_view title = title_of(holder.framework);
  if (const std::optional<Alternative> growth = find_growth(holder, adviser.job.moment.time)) {
    Replayer replayer(holder);
    const std::vector<Outcome> outcomes =
        adviser.replay(replayer, std::vector(adviser.job.request.requested ? 1 : 0, growth->variant));
    if (outcomes.empty() || !outcomes.front().stop) {
      adviser.best.push_back(Adviser::tried(*growth, outcomes.empty() ? nullptr : &outcomes.front(),
                                            spelled(", so that {0} takes memory as it needs it", title)));
      return true;
    }
    adviser.rule_out(growth->variant.name, outcomes.front());
  }
  // Its regions double, and are never given back to others.
  adviser.suggest(spelled("Cap {0}'s pool with {1}{2}.", title, cap_settings(), reason));
  return true;
}

// A log does not say what kind of GPU it was. A host that refuses so little has nothing left, and a job's own pinned
// blocks are seldom why.
void BfcAllocator::advise_on_pinned(Adviser& adviser) const {
  const Facts& job = adviser.job;
  const std::optional<Alternative> growth = find_growth(adviser.pool, job.moment.time);
  if (!growth || job.store.catalog.imports.empty() || job.request.requested > 8 * kMiB) return;
  adviser.best.push_back(
      {spelled("If the GPU shares the host's memory, as a Jetson's does, its pool has taken it. {0}{1}.",
               growth->instruction, other_way_to_grow()),
       growth->environment});
}

}  // namespace whyoom::frameworks
