#include "analyzer/store/launches.h"

#include <gmock/gmock.h>

namespace whyoom {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

// A process that `root` started, alive between two seconds of the clock.
Lifespan alive(uint64_t from, uint64_t to, const char* host, uint32_t root, uint32_t pid, uint32_t rank,
               const std::vector<std::string>& variables = {}) {
  Lifespan span{.last_unix_us = to * 1'000'000};
  span.process.set_launch_unix_us(from * 1'000'000);
  span.process.set_host(host);
  span.process.set_root_pid(root);
  span.process.set_parent_pid(root);
  span.process.set_pid(pid);
  span.process.set_rank(rank);
  span.process.set_recorder_version("1");
  span.process.mutable_environment()->Add(variables.begin(), variables.end());
  return span;
}

TEST(Launches, TwoJobsThatOverlapOnOneMachineStayApart) {
  const std::array spans{alive(20, 90, "a", 200, 201, 0), alive(20, 90, "a", 200, 202, 1),
                         alive(10, 80, "a", 100, 101, 0), alive(10, 80, "a", 100, 102, 1)};
  EXPECT_THAT(find_run(spans), UnorderedElementsAre(0, 1));
}

TEST(Launches, TwoJobsOfAClusterAreToldApartByTheirIds) {
  const std::array spans{alive(20, 90, "a", 1, 2, 0, {"SLURM_JOB_ID=8"}),
                         alive(20, 90, "b", 1, 2, 1, {"SLURM_JOB_ID=7"}),
                         alive(20, 90, "c", 1, 2, 1, {"SLURM_JOB_ID=8"})};
  EXPECT_THAT(find_run(spans), UnorderedElementsAre(0, 2));
}

TEST(Launches, ANodeThatFailedBeforeTheLastStartedBelongsToTheRun) {
  const std::vector<std::string> job{"SLURM_JOB_ID=8"};
  const std::array spans{alive(50, 90, "a", 1, 2, 0, job), alive(10, 20, "b", 1, 2, 1, job)};
  EXPECT_THAT(find_run(spans), UnorderedElementsAre(0, 1));
}

TEST(Launches, AnEarlierAttemptWithTheSameRanksDoesNot) {
  const std::vector<std::string> job{"SLURM_JOB_ID=8"};
  const std::array spans{alive(50, 90, "a", 3, 4, 0, job), alive(10, 20, "a", 1, 2, 0, job)};
  EXPECT_THAT(find_run(spans), ElementsAre(0));
}

TEST(Launches, RayWorkersThatWereStartedAheadBelongToTheJobBesideThem) {
  const std::array spans{alive(20, 90, "a", 5, 6, 0, {"RAY_JOB_ID=02000000"}),
                         alive(10, 90, "a", 1, 2, 0, {"RAY_JOB_ID=ffffffff"}),
                         alive(1, 15, "a", 5, 7, 0, {"RAY_JOB_ID=01000000"})};
  EXPECT_THAT(find_run(spans), UnorderedElementsAre(0, 1));
}

TEST(Launches, WorkersWithoutRanksAreNumberedAsTheyStarted) {
  EXPECT_THAT(order_unranked_workers(std::array{alive(1, 9, "a", 1, 12, 0), alive(1, 9, "a", 1, 11, 0)}),
              ElementsAre(1, 0));
  EXPECT_THAT(order_unranked_workers(std::array{alive(1, 9, "a", 1, 12, 0), alive(1, 9, "a", 1, 11, 1)}), IsEmpty());
}

}  // namespace
}  // namespace whyoom
