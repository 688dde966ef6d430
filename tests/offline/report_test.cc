#include <gmock/gmock.h>

#include <random>

#include "tests/offline/fixture.h"

namespace whyoom {
namespace {

using testing::Contains;
using testing::HasSubstr;

TEST(Ledger, CountsEachByteOnce) {
  Job job;
  job.segment(kGiB, 1000);
  job.event({.kind = EventKind::FREE_REQUESTED, .heap = Job::kPool, .address = job.segment(20 * kMiB, 4 * kMiB)});
  job.allocate(Job::kDriver, 3 * kMiB);
  job.sample({{7, 2 * kGiB}});
  job.exit(0);
  const Report report = job.report({.moment = MomentKind::kEnd});
  EXPECT_EQ(row(report, "live tensors"), 1000);
  EXPECT_EQ(row(report, "rounding"), 24);
  EXPECT_EQ(row(report, "frees waiting on a stream"), 4 * kMiB);
  EXPECT_EQ(row(report, "holes in the pool"), kGiB - 1024 + 16 * kMiB);
  EXPECT_EQ(row(report, "train.py"), 3 * kMiB);
  EXPECT_EQ(row(report, "driver rounding"), kMiB);
  EXPECT_EQ(row(report, "context and code"), Job::kContext);
  EXPECT_EQ(row(report, "other processes"), 2 * kGiB);
  EXPECT_EQ(row(report, "free"), 13 * kGiB - 24 * kMiB - Job::kContext);
  EXPECT_EQ(row(report, "unexplained"), 0);
  EXPECT_EQ(report.holders.at(0).bytes, 3 * kMiB + 1000);
}

TEST(Ledger, WithoutASampleFreeMemoryIsUnknown) {
  Job job;
  job.segment(kGiB, kGiB);
  const Report report = job.report();
  EXPECT_THAT(say(report.devices[0].ledger.unknown), Contains("free"));
  EXPECT_EQ(row(report, "free"), -1);
  EXPECT_EQ(row(report, "unexplained"), 15 * kGiB);
}

TEST(Ledger, FindsThisProcessAmongAnotherNamespacesPids) {
  Job job;
  job.sample({{5001, 9 * kGiB}}, 5002);
  job.segment(kGiB, kGiB);
  job.sample({{5001, 9 * kGiB}}, 5002);
  EXPECT_EQ(row(job.report(), "other processes"), 9 * kGiB);
}

TEST(Ledger, DoesNotGuessBetweenProcessesThatCouldBothBeUs) {
  Job job;
  job.segment(kGiB, kGiB);
  job.sample({{5001, 2 * kGiB}}, 5002);
  EXPECT_THAT(say(job.report().devices[0].ledger.unknown), Contains("other processes"));
}

TEST(Ledger, UseBeyondTheListedProcessesIsUnexplained) {
  Job job;
  job.segment(kGiB, kGiB);
  job.sample({{0, 6 * kGiB}, {7, kGiB}});
  EXPECT_EQ(row(job.report(), "other processes"), kGiB);
  EXPECT_EQ(row(job.report(), "unexplained"), 6 * kGiB);
}

TEST(Ledger, CodeLoadedSinceTheLastListingIsOursIfTheNextShowsThat) {
  Job job;
  job.segment(kGiB, kGiB);
  job.sample({{7, kGiB}});
  job.sample({{7, kGiB}}, std::nullopt, Job::kContext + 100 * kMiB);
  const ReportOptions then{.moment = MomentKind::kTime, .time = job.time()};
  for (int block = 0; block < 10; ++block) job.allocate(Job::kPinned, kMiB);
  job.sample({{7, kGiB}}, Job::kPid, Job::kContext + 170 * kMiB);
  EXPECT_EQ(row(job.report(then), "context and code"), Job::kContext + 100 * kMiB);
}

TEST(Report, TheProcessesPeakCountsBlocksBesideThePoolAndNoSegmentTwice) {
  Job job;
  const uint64_t beside = job.allocate(Job::kDriver, 10 * kGiB);
  job.segment(4 * kGiB, 3 * kGiB);
  job.free(Job::kDriver, beside);
  job.segment(2 * kGiB, 2 * kGiB);
  job.exit(0);
  const MemoryState device = job.report().devices.at(0);
  EXPECT_EQ(device.process_peak.requested, 13 * kGiB);
  EXPECT_EQ(device.process_peak.reserved, 14 * kGiB);
  EXPECT_EQ(device.main().peak.requested, 5 * kGiB);
}

TEST(Report, PeakAndHoldersMatchAPlainTallyAcrossCheckpoints) {
  std::mt19937 random(5);
  Job job;
  std::string bytes = job.bytes();
  ChunkWriter chunk;
  LiveTable table;
  std::map<uint64_t, std::pair<uint32_t, uint64_t>> live;
  std::map<uint32_t, uint64_t> by_line;
  std::map<uint32_t, uint64_t> by_line_at_peak;
  uint64_t total = 0;
  uint64_t peak = 0;
  for (uint64_t time = 1; time <= 20000; ++time) {
    Event event{.kind = EventKind::FREE, .heap = Job::kPool, .time = time, .address = (1 + random() % 500) * kMiB};
    if (const auto block = live.extract(event.address)) {
      by_line[block.mapped().first] -= block.mapped().second;
      total -= block.mapped().second;
    } else {
      event.kind = EventKind::ALLOC;
      event.site = 1 + random() % 4;
      event.requested = event.size = 1 + random() % kMiB;
      live[event.address] = {event.site, event.size};
      by_line[event.site] += event.size;
      total += event.size;
    }
    if (total > peak) std::tie(peak, by_line_at_peak) = std::tie(total, by_line);
    chunk.add(event);
    table[Job::kPool].apply(event);
    if (time % 700 == 0) bytes += chunk.finish(0);
    if (time % 2100 == 0) bytes += chunk.checkpoint(table.checkpoint(), 0);
  }
  const Report report = analyze({ScratchFile(bytes + chunk.finish(0)).path()}, {.moment = MomentKind::kEnd});
  const auto tally = [](const std::vector<Holder>& holders) {
    std::map<uint32_t, uint64_t> lines;
    for (const Holder& holder : holders) lines[holder.where.frames.at(0).line] = holder.bytes;
    return lines;
  };
  EXPECT_EQ(report.devices[0].main().peak.requested, peak);
  EXPECT_EQ(tally(report.holders), by_line);
  EXPECT_EQ(tally(report.peak_holders), by_line_at_peak);
}

TEST(Report, TheEndIsBeforeTeardownAndATimeIsExact) {
  Job job;
  const uint64_t first = job.allocate(Job::kDriver, 4 * kMiB);
  const uint64_t between = job.time();
  job.allocate(Job::kDriver, 2 * kMiB);
  job.note([](trace::Note& note) { note.mutable_teardown(); });
  job.free(Job::kDriver, first);
  EXPECT_EQ(job.report({.moment = MomentKind::kEnd}).holders.at(0).bytes, 6 * kMiB);
  EXPECT_EQ(job.report({.moment = MomentKind::kTime, .time = between}).holders.at(0).bytes, 4 * kMiB);
}

TEST(Report, SaysWhatWasLostAndWhatDisagreed) {
  Job job;
  job.note([](trace::Note& note) { note.mutable_gap()->set_lost_events(12); });
  job.note([](trace::Note& note) { note.mutable_audit()->set_allocated_difference(-512); });
  const Report report = job.report();
  EXPECT_THAT(say(report.notes), Contains(HasSubstr("lacks 12 events")));
  EXPECT_THAT(say(report.notes), Contains(HasSubstr("differed by -512 B allocated")));
}

}  // namespace
}  // namespace whyoom
