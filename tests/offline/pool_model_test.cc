#include "analyzer/whatif/pool_model.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "analyzer/whatif/allocator.h"

namespace whyoom {
namespace {

struct Setup {
  PoolFamily family;
  std::string settings;
  bool partitions = false;
};

class AnyModel : public testing::TestWithParam<Setup> {};

// Whatever the settings: blocks never overlap, the pool keeps within its room, what it says it can serve it serves, and
// nothing is lost on the way.
TEST_P(AnyModel, KeepsItsBooksUnderRandomRequests) {
  constexpr uint64_t kRoom = kGiB;
  for (uint32_t seed = 0; seed < 8; ++seed) {
    PoolConfig config{.family = GetParam().family, .card_bytes = kRoom, .partitions = GetParam().partitions};
    const Allocator& allocator = allocator_of(config.family == PoolFamily::kBfc ? "jax" : "pytorch");
    if (!GetParam().settings.empty()) allocator.apply({.settings = GetParam().settings}, config);
    const std::unique_ptr<PoolModel> model = allocator.make_model();
    model->configure(config);
    std::mt19937 random(seed);
    std::map<uint64_t, std::pair<uint64_t, uint32_t>> live;  // address: size, slot
    uint64_t refused = 0;
    for (uint32_t slot = 0; slot < 2000; ++slot) {
      while (!live.empty() && random() % 100 < 45) {
        const auto victim = std::next(live.begin(), static_cast<int64_t>(random() % live.size()));
        if (random() % 4 == 0) model->let_go(victim->second.second);
        model->free(victim->second.second);
        live.erase(victim);
      }
      const uint32_t lane = random() % 4 != 0 ? 0 : config.family == PoolFamily::kCaching ? 2 : kFarLane;
      const auto bytes = static_cast<uint64_t>(std::exp2(static_cast<double>(random() % 2800) / 100));
      const std::optional<uint64_t> address = model->allocate({.slot = slot, .lane = lane}, bytes, kRoom);
      ASSERT_LE(model->reserved(), kRoom);
      refused += !address;
      if (!address) continue;
      const auto [entry, added] = live.insert({*address, {bytes, slot}});
      ASSERT_TRUE(added);
      ASSERT_TRUE(std::next(entry) == live.end() || *address + bytes <= std::next(entry)->first);
      ASSERT_TRUE(entry == live.begin() || std::prev(entry)->first + std::prev(entry)->second.first <= *address);

      if (slot % 50 != 0 || config.divisions[0] != 0) continue;
      const uint64_t largest = model->largest_request(0, kRoom);
      if (largest < 20 * kMiB) continue;
      ASSERT_TRUE(model->allocate({.kind = PoolStep::Kind::kSurvived}, largest, kRoom)) << seed << " " << slot;
      model->free(PoolModel::kPassingSlot);
    }
    EXPECT_GT(refused, 0);
    for (const auto& [address, block] : live) model->free(block.second);
    model->empty_cache();
    if (config.family == PoolFamily::kCaching) {
      EXPECT_EQ(model->reserved(), 0);
    } else if (!config.grows || config.collects) {
      EXPECT_EQ(model->largest_request(0, kRoom), config.limit);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Pools, AnyModel,
    testing::Values(Setup{PoolFamily::kCaching, ""}, Setup{PoolFamily::kCaching, "expandable_segments:True"},
                    Setup{PoolFamily::kCaching, "max_split_size_mb:32"},
                    Setup{PoolFamily::kCaching, "roundup_power2_divisions:2,large_segment_size_mb:12"},
                    Setup{PoolFamily::kCaching, "per_process_memory_fraction:0.8,garbage_collection_threshold:0.5"},
                    Setup{PoolFamily::kBfc, "memory_limit=900"}, Setup{PoolFamily::kBfc, "memory_limit=900", true},
                    Setup{PoolFamily::kBfc, "memory_limit=900,allow_growth=true"},
                    Setup{PoolFamily::kBfc, "memory_limit=900,allow_growth=true,garbage_collection=true"}),
    [](const auto& info) { return std::to_string(info.index); });

TEST(BfcModel, BacksOffByTenthsUntilTheCardGives) {
  const std::unique_ptr<PoolModel> model = allocator_of("jax").make_model();
  model->configure({.family = PoolFamily::kBfc, .limit = 1000 * kMiB});
  ASSERT_TRUE(model->allocate({}, kMiB, 850 * kMiB));
  EXPECT_NEAR(model->reserved(), 810 * kMiB, 512);
}

TEST(BfcModel, APartitionedRegionUsesHolesBeforeItsGapAndKeepsItsEndsApart) {
  const std::unique_ptr<PoolModel> model = allocator_of("jax").make_model();
  model->configure({.family = PoolFamily::kBfc, .limit = 100 * kMiB, .partitions = true});
  const auto ask = [&](uint32_t slot, uint64_t mebibytes, uint32_t lane = 0) {
    return model->allocate({.slot = slot, .lane = lane}, mebibytes * kMiB, kGiB);
  };
  const uint64_t base = *ask(0, 60);
  ask(1, 20);
  model->free(0);
  EXPECT_EQ(ask(2, 10), base);  // though the gap of 20 MiB fits better
  EXPECT_EQ(ask(3, 10, kFarLane), base + 90 * kMiB);
  EXPECT_EQ(ask(4, 30, kFarLane), std::nullopt);
}

}  // namespace
}  // namespace whyoom
