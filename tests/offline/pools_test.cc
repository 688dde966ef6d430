// TensorFlow's and JAX's allocator, integrated GPUs, and two frameworks in one process.
#include <gmock/gmock.h>

#include "tests/offline/fixture.h"
#include "viewer/text/report.h"

namespace whyoom {
namespace {

using testing::HasSubstr;

// Ops run on other threads, for the call at line 1.
class GraphJob : public Job {
 public:
  static constexpr uint16_t kBfc = 5;
  static constexpr uint32_t kMatMul = 10, kConv = 11;

  GraphJob(const std::string& framework, uint64_t limit) : limit_(limit) {
    note([&](trace::Note& note) {
      note.mutable_heap()->set_id(kBfc);
      note.mutable_heap()->set_framework(framework);
    });
    for (const uint32_t id : {kMatMul, kConv}) {
      note([&](trace::Note& note) {
        note.mutable_label()->set_id(id);
        note.mutable_label()->set_op(id == kMatMul ? "dense/MatMul" : "conv/Conv2D");
      });
      note([&](trace::Note& note) {
        note.mutable_site()->set_id(id);
        note.mutable_site()->set_label(id);
        note.mutable_site()->set_origin(1);
      });
    }
    note([&](trace::Note& note) {
      note.mutable_pool_policy()->set_heap(kBfc);
      note.mutable_pool_policy()->set_limit(limit);
      note.mutable_pool_policy()->set_grows(false);
    });
    next_ = allocate(kDriver, limit);
    event({EventKind::SEGMENT_ALLOC, kBfc, 1, 0, 0, 1, 0, next_, limit, limit});
  }

  void chunk(uint64_t bytes, uint32_t op = kMatMul) {
    event({EventKind::ALLOC, kBfc, op, 0, 0, 1, 0, next_, bytes, bytes});
    next_ += bytes;
  }
  void step() {
    note([](trace::Note& note) { note.mutable_step()->set_number(1); });
  }
  void refuse_op(uint64_t bytes, uint32_t op = kMatMul, bool harmless = false) {
    sample();
    refuse(kBfc, bytes, [&](trace::Refusal& refusal) {
      refusal.set_site(op);
      refusal.set_error(0);
      refusal.set_limit(limit_);
      refusal.set_harmless(harmless);
    });
  }
  Report fail() {
    exit(1);
    return report();
  }

 private:
  uint64_t limit_;
  uint64_t next_ = 0;
};

constexpr uint64_t kAllButTheReserve = Job::kCard - Job::kContext - 1536 * kMiB;

Cause cause_when_full(const std::string& framework, uint64_t limit, uint64_t request = 256 * kMiB) {
  GraphJob job(framework, limit);
  job.chunk(limit - kMiB);
  job.refuse_op(request);
  return job.fail().verdict.cause;
}

TEST(Bfc, TheLimitThatAFrameworkPicksIsNoCap) {
  EXPECT_EQ(cause_when_full("tensorflow", kAllButTheReserve), Cause::kCapacity);
  EXPECT_EQ(cause_when_full("jax", Job::kCard / 4 * 3), Cause::kCapacity);
  EXPECT_EQ(cause_when_full("jax", Job::kCard / 4 * 3, 13 * kGiB), Cause::kOversizedRequest);
}

TEST(Bfc, ALowerLimitIsACap) {
  EXPECT_EQ(cause_when_full("tensorflow", Job::kCard / 3), Cause::kConfiguredLimit);
  EXPECT_EQ(cause_when_full("jax", Job::kCard / 2), Cause::kConfiguredLimit);
}

TEST(Bfc, OtherOpsOfTheFailedStepProveNoSurvival) {
  GraphJob job("tensorflow", kAllButTheReserve);
  job.step();
  job.refuse_op(15 * kGiB);
  for (int block = 0; block < 20; ++block) job.chunk(kMiB, GraphJob::kConv);
  job.refuse_op(14 * kGiB, GraphJob::kConv);
  const Report report = job.fail();
  ASSERT_TRUE(report.failure);
  EXPECT_EQ(report.failure->where.op, "dense/MatMul");
  EXPECT_EQ(report.survived_count, 0);
}

TEST(Bfc, TheSameOpInALaterStepDoes) {
  GraphJob job("tensorflow", kAllButTheReserve);
  job.refuse_op(15 * kGiB);
  job.step();
  job.chunk(7 * kGiB);
  const Report report = job.fail();
  EXPECT_FALSE(report.failure);
  EXPECT_EQ(report.survived_count, 1);
}

TEST(Bfc, OptionalRequestsAreKeptApartFromTheFailure) {
  GraphJob job("tensorflow", Job::kCard / 3);
  job.chunk(5 * kGiB);
  for (const uint64_t bytes : {2 * kGiB, kGiB, 3 * kGiB}) job.refuse_op(bytes, GraphJob::kConv, true);
  job.refuse_op(640 * kMiB);
  const Report report = job.fail();
  ASSERT_TRUE(report.failure);
  EXPECT_EQ(report.failure->requested, 640 * kMiB);
  EXPECT_THAT(render_text(report, {}), HasSubstr("3 x 1 GiB to 3 GiB from conv/Conv2D at train.py:1"));
}

TEST(Bfc, AHolderIsAnOpUnderItsCall) {
  GraphJob job("tensorflow", kAllButTheReserve);
  job.chunk(kGiB);
  job.chunk(2 * kGiB, GraphJob::kConv);
  job.exit(0);
  const Report report = job.report();
  ASSERT_EQ(report.holders.size(), 2);
  EXPECT_EQ(name_of(report.holders[0].where), "conv/Conv2D under train.py:1");
  EXPECT_EQ(report.holders[1].bytes, kGiB);
}

TEST(IntegratedGpu, OneLedgerCoversPoolAndPinnedMemory) {
  GraphJob job("tensorflow", 15 * kGiB);
  job.note([](trace::Note& note) {
    note.mutable_device()->set_total_bytes(Job::kCard);
    note.mutable_device()->set_integrated(true);
  });
  job.chunk(kMiB);
  job.allocate(Job::kPinned, 256 * kMiB);
  job.sample({}, std::nullopt, kGiB);
  job.note([](trace::Note& note) { note.mutable_host_memory()->set_lock_limit(64 * kMiB); });
  job.refuse(Job::kPinned, 2304, [](trace::Refusal& refusal) { refusal.set_error(999); });
  const Report report = job.fail();
  EXPECT_EQ(report.verdict.cause, Cause::kPinnedHost);
  EXPECT_EQ(row(report, "pinned host memory"), 256 * kMiB);
  EXPECT_EQ(row(report, "unexplained"), 768 * kMiB);
  EXPECT_TRUE(report.devices.at(0).idle);
  const std::string text = render_text(report, {});
  EXPECT_THAT(text, HasSubstr("Memory growth was not in effect"));
  EXPECT_THAT(text, HasSubstr("Lock limit: 64 MiB"));
  EXPECT_THAT(text, HasSubstr("that the host and GPU 0 share"));
}

TEST(TwoFrameworks, OnesReservationStarvesTheOther) {
  GraphJob job("tensorflow", kAllButTheReserve);
  job.chunk(kMiB);
  job.segment(kGiB, kGiB);
  job.sample();
  job.refuse(Job::kPool, kGiB);
  const Report report = job.fail();
  EXPECT_EQ(report.verdict.cause, Cause::kOutsideAllocator);
  EXPECT_EQ(row(report, "live tensors"), kGiB);
  EXPECT_EQ(row(report, "live tensors (TensorFlow)"), kMiB);
  EXPECT_EQ(row(report, "holes in the pool (TensorFlow)"), kAllButTheReserve - kMiB);
}

}  // namespace
}  // namespace whyoom
