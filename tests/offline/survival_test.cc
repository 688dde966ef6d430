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

TEST_F(Survival, AnExitStatusExcusesNothing) {
  job_.refuse(Job::kPool, kGiB);
  EXPECT_EQ(fatal_after_exit(0), kGiB);
  EXPECT_EQ(job_.report().caught, true);
}

TEST_F(Survival, TheSameWorkAtHalfTheSizeIsARecovery) {
  job_.refuse(Job::kPool, kGiB);
  job_.allocate(Job::kPool, kGiB / 2, 4);
  EXPECT_EQ(fatal_after_exit(1), 0);
  EXPECT_EQ(job_.report().recovered_count, 1);
  const Report asked = job_.report({.moment = MomentKind::kFailure});
  EXPECT_TRUE(asked.recovered);
  EXPECT_EQ(asked.failure->requested, kGiB);
}

TEST_F(Survival, AFallbackDoesNotHideTheFailureAfterIt) {
  job_.refuse(Job::kDriver, 8 * kGiB);
  job_.allocate(Job::kDriver, 6 * kGiB, 2);
  job_.refuse(Job::kDriver, kGiB);
  EXPECT_EQ(fatal_after_exit(1), kGiB);
  EXPECT_EQ(survived_, 1);
}

TEST_F(Survival, AServerThatTurnsAwayLargeRequestsHasFailed) {
  for (int request = 0; request < 15; ++request) {
    job_.allocate(Job::kPool, 512, 1);
    job_.allocate(Job::kPool, 4096, 4);
  }
  for (uint64_t request = 1; request <= 15; ++request) {
    job_.allocate(Job::kPool, 512, 1);
    job_.refuse(Job::kPool, kGiB + request);
  }
  EXPECT_EQ(fatal_after_exit(0), kGiB + 15);
  EXPECT_EQ(job_.report().recovered_count, 0);
}

TEST_F(Survival, AnOrdinaryInputAfterAHugeOneIsNoRetry) {
  const auto pass = [&] {
    job_.allocate(Job::kPool, 512, 1);
    job_.allocate(Job::kPool, 4096, 4);
    job_.event({EventKind::ALLOC, Job::kPool, 4, 1, 0, 1, 0, job_.time() * kMiB, kMiB, kMiB});
  };
  job_.note([](trace::Note& note) {
    note.mutable_tensor()->set_id(1);
    note.mutable_tensor()->mutable_shape()->Resize(2, 1024);
  });
  pass();
  job_.refuse(Job::kPool, kGiB);
  pass();
  pass();
  EXPECT_EQ(fatal_after_exit(0), kGiB);
}

TEST_F(Survival, AnErrorThatIsNoShortageIsNoRecoveryEither) {
  job_.refuse(Job::kPinned, kMiB, [](trace::Refusal& refusal) { refusal.set_error(712); });
  work(Job::kDriver, 20);
  EXPECT_EQ(fatal_after_exit(1), 0);
  EXPECT_EQ(job_.report().recovered_count, 0);
}

TEST_F(Survival, AProbeOfMoreThanTheCardIsNoFailure) {
  job_.refuse(Job::kDriver, 2 * Job::kCard);
  work(Job::kDriver, 1);
  EXPECT_EQ(fatal_after_exit(0), 0);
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
  work(Job::kPool, 300);
  EXPECT_EQ(fatal_after_exit(1), 0);
}

TEST_F(Survival, AnUncaughtOutOfMemoryErrorOutweighsLaterWork) {
  job_.refuse(Job::kPool, kGiB);
  work(Job::kPool, 300);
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
