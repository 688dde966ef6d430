#include <gtest/gtest.h>

#include "tests/offline/fixture.h"

namespace whyoom {
namespace {

class Survival : public testing::Test {
 protected:
  void work(uint16_t heap, int blocks, uint32_t thread = 1) {
    while (blocks-- > 0) job_.allocate(heap, 512, 1, thread);
  }
  // The size of the fatal request, or 0.
  uint64_t fatal_after_exit(int status) {
    job_.exit(status);
    const Report report = job_.report();
    survived_ = report.survived_count;
    return report.failure ? *report.failure->requested : 0;
  }

  Job job_;
  uint64_t survived_ = 0;
};

TEST_F(Survival, AJobThatEndsWellSurvivedEverything) {
  job_.refuse(Job::kPool, kGiB);
  EXPECT_EQ(fatal_after_exit(0), 0);
  EXPECT_EQ(survived_, 1);
}

TEST_F(Survival, APoolsOwnRetryIsNotCounted) {
  job_.refuse(Job::kDriver, kGiB, [](trace::Refusal& refusal) { refusal.set_inside_pool(true); });
  EXPECT_EQ(fatal_after_exit(1), 0);
  EXPECT_EQ(survived_, 0);
}

TEST_F(Survival, WorkOnOtherThreadsAndGpusProvesNothing) {
  job_.refuse(Job::kPool, kGiB);
  work(Job::kPool, 1000, 2);
  work(Job::kOtherGpuPool, 1000);
  EXPECT_EQ(fatal_after_exit(1), kGiB);
}

TEST_F(Survival, AHandlersFewBlocksProveNothing) {
  job_.refuse(Job::kPool, kGiB);
  work(Job::kPool, 3);
  EXPECT_EQ(fatal_after_exit(1), kGiB);
}

TEST_F(Survival, RealWorkOnTheSameThreadDoes) {
  job_.refuse(Job::kPool, kGiB);
  work(Job::kPool, 20);
  EXPECT_EQ(fatal_after_exit(1), 0);
}

TEST_F(Survival, AnUncaughtOutOfMemoryErrorOutweighsLaterWork) {
  job_.refuse(Job::kPool, kGiB);
  work(Job::kPool, 20);
  job_.note([](trace::Note& note) { note.mutable_teardown()->add_exception("torch.OutOfMemoryError"); });
  EXPECT_EQ(fatal_after_exit(1), kGiB);
  EXPECT_EQ(survived_, 0);
}

TEST_F(Survival, ACaughtWorkspaceRefusalDoesNotHideTheRealOne) {
  job_.refuse(Job::kPool, 8 * kGiB);
  job_.refuse(Job::kPool, kGiB);
  EXPECT_EQ(fatal_after_exit(1), kGiB);
  EXPECT_EQ(survived_, 1);
}

TEST_F(Survival, OfIgnoredErrorCodesTheFirstIsFatal) {
  job_.refuse(Job::kDriver, 8 * kGiB);
  job_.refuse(Job::kDriver, kGiB);
  EXPECT_EQ(fatal_after_exit(1), 8 * kGiB);
}

TEST_F(Survival, OfTwoThreadsTheFirstIsFatal) {
  job_.refuse(Job::kPool, kGiB, [](trace::Refusal& refusal) { refusal.set_thread(9); });
  job_.refuse(Job::kPool, 2 * kGiB);
  EXPECT_EQ(fatal_after_exit(1), kGiB);
}

}  // namespace
}  // namespace whyoom
