#include "analyzer/whatif/whatif.h"

#include <gmock/gmock.h>

#include "analyzer/whatif/allocator.h"
#include "tests/offline/pool_job.h"
#include "viewer/text/whatif.h"

namespace whyoom {
namespace {

using testing::Contains;
using testing::HasSubstr;

constexpr uint64_t kRoom = PoolJob::kCard - PoolJob::kContext;

TEST(WhatIf, NothingIsPredictedFromARecordingThatTheModelDoesNotReproduce) {
  PoolJob job;
  job.tensor(kGiB);
  job.block(job.grow(4 * kGiB), kGiB);
  const WhatIf result = ask_what_if(job.succeed(), {.settings = "expandable_segments:True"});
  EXPECT_THAT(say(result.obstacle), HasSubstr("at request 2"));
  const Json json = to_json(result);
  EXPECT_EQ(json["reproduced"], false);
  for (const char* key : {"peak_reserved_bytes", "passes_failure", "spare_bytes", "smallest"})
    EXPECT_TRUE(json.at(key).is_null());
  EXPECT_THAT(render_text(result, {}), HasSubstr("Nothing is predicted"));
}

TEST(WhatIf, TheSmallestCardHoldsThePoolAndTheContext) {
  PoolJob job;
  job.event(EventKind::FREE, job.tensor(2 * kGiB));
  job.tensor(3 * kGiB);
  const Investigation run = job.succeed();
  const WhatIf result = ask_what_if(run, {});
  EXPECT_EQ(result.answer->peak_reserved, 5 * kGiB);
  EXPECT_EQ(result.answer->passes_failure, std::nullopt);
  EXPECT_NEAR(result.smallest->pool, 3 * kGiB, 16 * kMiB);
  EXPECT_EQ(result.smallest->card, result.smallest->pool + PoolJob::kContext);
  EXPECT_FALSE(ask_what_if(run, {.capacity = 3 * kGiB}).answer->stop);
  EXPECT_TRUE(ask_what_if(run, {.capacity = 3 * kGiB - 1}).answer->stop->earlier);
}

TEST(WhatIf, ALargerCardGetsPastTheFailureWithTheRestToSpare) {
  PoolJob job;
  job.tensor(14 * kGiB);
  const Investigation run = job.fail(2 * kGiB);
  EXPECT_EQ(ask_what_if(run, {}).answer->passes_failure, false);
  EXPECT_EQ(ask_what_if(run, {}).answer->capacity, kRoom);
  const Outcome outcome = *ask_what_if(run, {.capacity = 24 * kGiB}).answer;
  EXPECT_EQ(outcome.passes_failure, true);
  EXPECT_EQ(outcome.spare, 8 * kGiB);
}

TEST(WhatIf, TheJobsOwnEmptyCacheIsReplayedButTheAllocatorsRetryIsNot) {
  const auto peak_on_a_large_card = [](uint64_t first, uint64_t second) {
    PoolJob job;
    const uint64_t address = job.tensor(first);
    job.event(EventKind::FREE, address);
    job.event(EventKind::SEGMENT_FREE, address, first);
    job.tensor(second);
    return ask_what_if(job.succeed(), {.capacity = 80 * kGiB}).answer->peak_reserved;
  };
  EXPECT_EQ(peak_on_a_large_card(2 * kGiB, 3 * kGiB), 3 * kGiB);
  EXPECT_EQ(peak_on_a_large_card(8 * kGiB, 9 * kGiB), 17 * kGiB);
}

TEST(WhatIf, ABlockThatWaitsOnAStreamIsFreedOnlyByTheRetry) {
  PoolJob job;
  const uint64_t address = job.tensor(10 * kGiB);
  job.event(EventKind::FREE_REQUESTED, address);
  job.event(EventKind::FREE, address);
  job.event(EventKind::SEGMENT_FREE, address, 10 * kGiB);
  job.tensor(8 * kGiB);
  const Investigation run = job.succeed();
  EXPECT_EQ(ask_what_if(run, {}).answer->retries, 1);
  EXPECT_EQ(ask_what_if(run, {.capacity = 80 * kGiB}).answer->peak_reserved, 18 * kGiB);
}

TEST(WhatIf, SettingsReplaceTheRecordedOnes) {
  PoolJob job;
  job.set("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:128,a_newer_setting:1");
  job.event(EventKind::FREE, job.tensor(2 * kGiB));
  job.tensor(kGiB);
  const Investigation run = job.succeed();
  EXPECT_EQ(ask_what_if(run, {}).answer->peak_reserved, 3 * kGiB);
  EXPECT_EQ(ask_what_if(run, {.settings = "default"}).answer->peak_reserved, 2 * kGiB);
  EXPECT_EQ(ask_what_if(run, {.settings = "PYTORCH_ALLOC_CONF=max_split_size_mb: 4096"}).answer->peak_reserved,
            2 * kGiB);
}

TEST(WhatIf, BadSettingsAreNamed) {
  PoolJob job;
  job.tensor(kGiB);
  const Investigation run = job.succeed();
  for (const auto& [settings, message] :
       std::map<std::string, std::string>{{"expandable_segments:true", "True or False"},
                                          {"expandable_segment:True", "not a PyTorch setting"},
                                          {"max_split_size_mb", "NAME:VALUE"},
                                          {"max_split_size_mb:8", "20 or more"},
                                          {"roundup_power2_divisions:3", "powers of two"},
                                          {"roundup_power2_divisions:[4:2", "powers of two"},
                                          {"per_process_memory_fraction:nan", "above 0"},
                                          {"backend:cudaMallocAsync", "only backend:native"}}) {
    const Question question{.settings = settings};
    EXPECT_THAT([&] { ask_what_if(run, question); }, IsRejected(message));
  }
}

TEST(WhatIf, DivisionsByRange) {
  PoolConfig config;
  allocator_of("pytorch").apply({.settings = "roundup_power2_divisions:[4:8,32:2,>:1]"}, config);
  EXPECT_THAT(config.divisions, testing::ElementsAre(8, 8, 8, 0, 0, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1));
}

TEST(WhatIf, APoolWithoutAModelIsRefused) {
  PoolJob job("cupy", "13.0");
  job.tensor(kGiB);
  const Investigation run = job.succeed();
  EXPECT_THAT([&] { ask_what_if(run, {}); }, IsRejected("no model of CuPy"));
}

Investigation train(uint64_t batch) {
  PoolJob job;
  job.tensor(4 * kGiB);
  job.at("train.py", 2);
  const uint64_t activations = batch * 100 * kMiB;
  if (4 * kGiB + activations > kRoom) return job.fail(activations);
  job.event(EventKind::FREE, job.tensor(activations));
  // At small batches the peak is here, so a line through two peaks is flat.
  job.at("train.py", 3);
  job.tensor(4 * kGiB);
  return job.succeed();
}

TEST(Forecast, FollowsEachRequestRatherThanThePeak) {
  for (const uint64_t other : {4, 200}) {
    std::array runs{train(2), train(other)};
    const WhatIf result = forecast_batch(runs, {2, other}, {});
    EXPECT_EQ(result.forecast->largest_batch, (kRoom - 4 * kGiB) / (100 * kMiB)) << other;
    EXPECT_THAT(say(result.notes), Contains(HasSubstr("straight line")));
  }
}

TEST(Forecast, RefusesRunsThatCannotGiveOne) {
  std::array swapped{train(2), train(4)};
  EXPECT_THAT([&] { forecast_batch(swapped, {4, 2}, {}); }, IsRejected("order"));
  std::array failed{train(200), train(300)};
  EXPECT_THAT([&] { forecast_batch(failed, {200, 300}, {}); }, IsRejected("both"));
}

}  // namespace
}  // namespace whyoom
