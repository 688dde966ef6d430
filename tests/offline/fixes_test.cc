#include <gmock/gmock.h>

#include "analyzer/report.h"
#include "tests/offline/pool_job.h"

namespace whyoom {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;

const Action& best(const Investigation& run) { return run.report.verdict.fixes.at(0); }
std::string advice(const Investigation& run) { return say(run.report.verdict.fixes).at(0); }

// Seven segments of 2 GiB, each idle but for its first 24 MiB.
Investigation fragment(PoolJob& job) {
  constexpr uint64_t kPin = 24 * kMiB;
  std::vector<uint64_t> segments(7);
  for (uint64_t& segment : segments) segment = job.tensor(2 * kGiB);
  for (const uint64_t segment : segments) {
    job.event(EventKind::FREE, segment);
    job.block(segment, kPin);
    job.block(segment + kPin, 2 * kGiB - kPin);
  }
  for (const uint64_t segment : segments) job.event(EventKind::FREE, segment + kPin);
  return job.fail(3 * kGiB);
}

Investigation fragment(const std::vector<std::pair<std::string, std::string>>& settings,
                       const std::string& version = "2.11.0") {
  PoolJob job("pytorch", version);
  for (const auto& [name, value] : settings) job.set(name, value);
  return fragment(job);
}

TEST(Fixes, ASettingIsQuotedWithItsReplay) {
  const Investigation run = fragment({});
  EXPECT_THAT(advice(run), HasSubstr("Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True (replayed: gets past"));
  EXPECT_GT(best(run).replay->spare, 11 * kGiB);
  EXPECT_EQ(run.report.replays->trials.front().passes_failure, false);
}

TEST(Fixes, AdviceExtendsTheVariableThatPyTorchReads) {
  const std::pair<std::string, std::string> general{"PYTORCH_ALLOC_CONF", "pinned_num_register_threads:2"};
  EXPECT_THAT(best(fragment({general})).environment,
              ElementsAre(Pair("PYTORCH_ALLOC_CONF", "pinned_num_register_threads:2,expandable_segments:True")));
  const auto only_cuda = ElementsAre(Pair("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"));
  EXPECT_THAT(best(fragment({general, {"PYTORCH_CUDA_ALLOC_CONF", ""}})).environment, only_cuda);
  EXPECT_THAT(best(fragment({general}, "2.4.1")).environment, only_cuda);
  EXPECT_THAT(
      best(fragment({{"PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:False, max_split_size_mb:9000"}})).environment,
      only_cuda);
}

TEST(Fixes, ASettingIsQuotedForTheShell) {
  EXPECT_THAT(advice(fragment({{"PYTORCH_CUDA_ALLOC_CONF", "roundup_power2_divisions:[1:1,>:1]"}})),
              HasSubstr("='roundup_power2_divisions:[1:1,>:1],expandable_segments:True'"));
}

TEST(Fixes, ACallInTheJobOverridesTheVariable) {
  const Investigation run = fragment({{"allocator_settings", "expandable_segments:False"}});
  EXPECT_THAT(advice(run), HasSubstr("Pass \"expandable_segments:True\" to the job's call"));
  EXPECT_TRUE(best(run).environment.empty());
}

TEST(Fixes, AnOldVersionGetsWhatItHas) {
  const Investigation run = fragment({}, "1.13.1");
  EXPECT_THAT(advice(run), HasSubstr("max_split_size_mb:128"));
  EXPECT_THAT(say(run.report.verdict.fixes), Each(Not(HasSubstr("expandable"))));
}

TEST(Fixes, WhatIsInForceIsNotAdvised) {
  const Verdict verdict = fragment({{"PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"}}).report.verdict;
  EXPECT_THAT(say(verdict.fixes), Each(Not(HasSubstr("ALLOC_CONF"))));
  EXPECT_THAT(say(verdict.wont_help), Contains(HasSubstr("already in force")));
}

TEST(Fixes, AdviceThatCouldNotBeReplayedSaysSo) {
  PoolJob job;
  job.block(job.grow(20 * kMiB), 512);
  const Investigation run = fragment(job);
  EXPECT_THAT(advice(run), HasSubstr("expandable_segments:True (not replayed)"));
  EXPECT_THAT(say(run.report.replays->obstacle), HasSubstr("does not reproduce"));
}

TEST(Fixes, NoSettingMakesUpForAFullCardAndNoneIsReplayed) {
  PoolJob job;
  job.tensor(15 * kGiB);
  const Report report = job.fail(2 * kGiB).report;
  EXPECT_THAT(say(report.verdict.wont_help),
              ElementsAre(AllOf(HasSubstr("expandable_segments:True"), HasSubstr("1.50 GiB"))));
  EXPECT_THAT(say(report.verdict.fixes), AllOf(Not(testing::IsEmpty()), Each(Not(HasSubstr("ALLOC_CONF")))));
  EXPECT_TRUE(report.replays->trials.empty());
}

TEST(Fixes, AHealthyRunHasNone) {
  PoolJob job;
  job.tensor(15 * kGiB);
  EXPECT_FALSE(job.succeed().report.replays);
}

TEST(Fixes, PyTorchsCap) {
  PoolJob job;
  job.set("memory_fraction[0]", "0.5");
  job.tensor(7 * kGiB);
  EXPECT_THAT(advice(job.fail(2 * kGiB, 8 * kGiB)), AllOf(HasSubstr("set_per_process_memory_fraction"),
                                                          HasSubstr("6.50 GiB to spare"), HasSubstr("is 0.57")));
}

Investigation fill_region(PoolJob& job, uint64_t limit) {
  job.policy(limit, false);
  job.block(job.grow(limit), limit - 512 * kMiB);
  return job.fail(kGiB, limit);
}

TEST(Fixes, TensorFlowsCapByVersion) {
  PoolJob current("tensorflow", "2.19.1");
  const Investigation run = fill_region(current, 4 * kGiB);
  EXPECT_THAT(advice(run), AllOf(HasSubstr("memory_limit"), HasSubstr("from 4096 MiB (0.25)"), HasSubstr("(0.29)")));
  EXPECT_GE(best(run).limit, 4 * kGiB + 512 * kMiB);
  PoolJob old("tensorflow", "1.14.0");
  EXPECT_THAT(advice(fill_region(old, 4 * kGiB)),
              AllOf(HasSubstr("gpu_memory_fraction"), Not(HasSubstr("memory_limit"))));
}

TEST(Fixes, JaxsDefaultCapIsRaisedInTheVariableThatIsSet) {
  PoolJob unset("jax", "0.10.2");
  EXPECT_THAT(best(fill_region(unset, 12 * kGiB)).environment, ElementsAre(Pair("XLA_CLIENT_MEM_FRACTION", "0.90")));
  PoolJob set("jax", "0.10.2");
  set.set("XLA_PYTHON_CLIENT_MEM_FRACTION", ".5");
  EXPECT_THAT(best(fill_region(set, 8 * kGiB)).environment,
              ElementsAre(Pair("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.90")));
}

TEST(Fixes, CuPysCap) {
  PoolJob job("cupy", "13.6.0");
  job.tensor(3 * kGiB);
  EXPECT_THAT(advice(job.fail(2 * kGiB, 4 * kGiB)), AllOf(HasSubstr("set_limit"), HasSubstr("5.12 GiB is enough")));
}

TEST(Fixes, GrowthIsTurnedOffWhereHolesSpanRegions) {
  PoolJob job("tensorflow", "2.19.1");
  job.policy(15 * kGiB, true);
  job.block(job.grow(8 * kGiB), 5 * kGiB);
  job.block(job.grow(7 * kGiB), 4 * kGiB);
  const Investigation run = job.fail(5 * kGiB, 15 * kGiB);
  EXPECT_THAT(best(run).environment, ElementsAre(Pair("TF_FORCE_GPU_ALLOW_GROWTH", "false")));
  EXPECT_EQ(best(run).replay->spare, kGiB);
}

TEST(Fixes, AStarvedLibraryGetsTheCache) {
  PoolJob job;
  job.event(EventKind::FREE, job.tensor(15 * kGiB));
  job.at("train.py", 9);
  EXPECT_THAT(advice(job.fail_outside(kGiB)),
              HasSubstr("empty_cache() before train.py:9 (replayed: gets past this request, with 14.5 GiB"));
}

TEST(Fixes, OnAnIntegratedGpuThePoolMustLeaveTheHostRoom) {
  PoolJob job("tensorflow", "2.19.1", true);
  job.policy(PoolJob::kCard - PoolJob::kContext, false);
  job.block(job.grow(PoolJob::kCard - PoolJob::kContext), 100 * kMiB);
  const Investigation run = job.fail_outside(2304, kHost);
  EXPECT_THAT(best(run).environment, ElementsAre(Pair("TF_FORCE_GPU_ALLOW_GROWTH", "true")));
  EXPECT_GT(best(run).replay->spare, 15 * kGiB);
  EXPECT_THAT(say(run.report.verdict.fixes), Contains(HasSubstr("tf.train.Server")));
}

}  // namespace
}  // namespace whyoom
