#include <gmock/gmock.h>

#include "tests/offline/fixture.h"

namespace whyoom {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Causes : public testing::Test {
 protected:
  Verdict fail(uint64_t bytes, const std::vector<Neighbour>& others = {}, uint16_t heap = Job::kPool,
               const std::function<void(trace::Refusal&)>& adjust = {}) {
    job_.sample(others);
    job_.refuse(heap, bytes, adjust);
    job_.exit(1);
    return job_.report().verdict;
  }
  void fill_with_pinned_segments(uint32_t lane = 0) {
    for (int count = 0; count < 15; ++count) job_.segment(kGiB, kMiB, 2, lane);
  }
  void set(const char* name, const char* value) {
    job_.note([&](trace::Note& note) {
      note.mutable_setting()->set_name(name);
      note.mutable_setting()->set_value(value);
    });
  }

  Job job_;
};

TEST_F(Causes, AFullCardIsCapacityThoughSmallRowsCoverTheLastRequest) {
  job_.segment(14 * kGiB, 14 * kGiB, 3);
  job_.segment(512 * kMiB, kMiB);
  job_.allocate(Job::kDriver, 400 * kMiB);
  const Verdict verdict = fail(300 * kMiB, {{7, 400 * kMiB}});
  EXPECT_EQ(verdict.cause, Cause::kCapacity);
  EXPECT_EQ(verdict.line->line, 3);
}

TEST_F(Causes, FragmentationBlamesThePins) {
  fill_with_pinned_segments();
  const Verdict verdict = fail(2 * kGiB);
  EXPECT_EQ(verdict.cause, Cause::kFragmentation);
  EXPECT_EQ(verdict.line->line, 2);
}

TEST_F(Causes, HolesOfAnotherStreamAreNamedAsSuch) {
  fill_with_pinned_segments(5);
  const Verdict verdict = fail(800 * kMiB);
  EXPECT_THAT(say(verdict.summary), HasSubstr("other stream"));
}

TEST_F(Causes, ANeighbourIsTheCauseOnlyIfItsShareWouldHaveSufficed) {
  job_.segment(10 * kGiB, 10 * kGiB);
  EXPECT_EQ(fail(2 * kGiB, {{7, 5 * kGiB}}).cause, Cause::kOtherProcess);
  EXPECT_EQ(fail(8 * kGiB, {{7, 5 * kGiB}}).cause, Cause::kCapacity);
}

TEST_F(Causes, ACapIsTheCauseOnlyIfTheCardHadRoom) {
  const auto capped = [](trace::Refusal& refusal) {
    refusal.set_limit(8 * kGiB);
    refusal.set_error(0);
  };
  job_.segment(7 * kGiB, 7 * kGiB);
  const Verdict verdict = fail(2 * kGiB, {}, Job::kPool, capped);
  EXPECT_EQ(verdict.cause, Cause::kConfiguredLimit);
  EXPECT_EQ(fail(10 * kGiB, {}, Job::kPool, capped).cause, Cause::kCapacity);
}

TEST_F(Causes, ARequestThatNoEmptyCardCouldHold) {
  EXPECT_EQ(fail(Job::kCard - Job::kContext + 1).cause, Cause::kOversizedRequest);
}

TEST_F(Causes, MemoryOutsideThePool) {
  job_.allocate(Job::kDriver, 12 * kGiB, 2);
  job_.segment(3 * kGiB, 3 * kGiB);
  const Verdict verdict = fail(kGiB);
  EXPECT_EQ(verdict.cause, Cause::kOutsideAllocator);
  EXPECT_EQ(verdict.line->line, 2);
}

TEST_F(Causes, WithoutAPoolNothingIsOutsideIt) {
  job_.allocate(Job::kDriver, 15 * kGiB);
  EXPECT_EQ(fail(kGiB, {}, Job::kDriver).cause, Cause::kCapacity);
}

TEST_F(Causes, FiguresThatContradictTheRefusalDecideNothing) {
  job_.segment(kGiB, kGiB);
  EXPECT_EQ(fail(kGiB).cause, Cause::kUndetermined);
}

TEST_F(Causes, APoolThatIsNotFollowedMayHaveRefusedUnseen) {
  job_.note([](trace::Note& note) {
    note.mutable_module()->set_id(1);
    note.mutable_module()->set_path("/v/libtensorflow_framework.so.2");
  });
  job_.allocate(Job::kDriver, 15 * kGiB);
  job_.exit(1);
  EXPECT_EQ(job_.report().verdict.cause, Cause::kUndetermined);
}

TEST_F(Causes, AnEarlierKernelFaultIsNoShortage) {
  job_.allocate(Job::kDriver, 15 * kGiB);
  const Verdict verdict = fail(kGiB, {}, Job::kDriver, [](trace::Refusal& refusal) { refusal.set_error(700); });
  EXPECT_EQ(verdict.cause, Cause::kUndetermined);
  EXPECT_FALSE(verdict.out_of_memory);
}

}  // namespace
}  // namespace whyoom
