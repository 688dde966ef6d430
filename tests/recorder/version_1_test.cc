#include "tests/offline/fixture.h"

#include <gtest/gtest.h>

namespace whyoom {
namespace {

// `scenarios fill` on a simulated card of 1 GiB, as the first release recorded it. Never record it again.
TEST(Version1, ATraceOfTheFirstReleaseOpensWhole) {
  const Report report = analyze({std::filesystem::path(WHYOOM_TEST_DATA) / "version_1.whyoom"}, {});
  EXPECT_FALSE(report.coverage.ends_early);
  EXPECT_EQ(report.events, 9);
  EXPECT_EQ(report.process.exit_status, 1);
  EXPECT_EQ(report.verdict.cause, Cause::kCapacity);
  EXPECT_EQ(report.failure.value().requested, 107374180);
  EXPECT_EQ(row(report, "free"), 56 * kMiB);
  EXPECT_EQ(row(report, "context and code"), 32 * kMiB);
  const Holder& holder = report.holders.at(0);
  EXPECT_EQ(holder.bytes, 9 * 107374180);
  EXPECT_EQ(holder.where.frames.at(0).function, "grow");
  EXPECT_EQ(holder.where.frames.at(0).line, 23);
}

}  // namespace
}  // namespace whyoom
