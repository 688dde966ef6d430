#include "analyzer/compare/ranks.h"

#include <gmock/gmock.h>

#include <fstream>

#include "tests/offline/fixture.h"
#include "viewer/text/report.h"

namespace whyoom {
namespace {

class Folder : public testing::Test {
 protected:
  Folder() {
    std::string name = testing::TempDir() + "whyoom-ranks-XXXXXX";
    path_ = mkdtemp(name.data());
  }
  ~Folder() override { std::filesystem::remove_all(path_); }

  // Eight ranks a host. `start` orders the failures.
  void add_rank(uint32_t rank, uint64_t extra_bytes, bool fails, uint64_t start = 0, std::optional<uint32_t> gpu = {}) {
    Job job;
    job.note([&](trace::Note& note) {
      trace::Process& process = *note.mutable_process();
      process.set_pid(Job::kPid);
      process.set_rank(rank);
      process.set_host("node" + std::to_string(rank / 8));
      process.set_start_unix_us(start);
    });
    job.note([&](trace::Note& note) {
      note.mutable_device()->set_total_bytes(Job::kCard);
      note.mutable_device()->set_uuid("GPU-" + std::to_string(gpu.value_or(rank)));
    });
    job.segment(kGiB, kGiB, 1);
    job.segment(extra_bytes, extra_bytes, 2);
    job.sample();
    if (fails) job.refuse(Job::kPool, 2 * kGiB);
    job.exit(fails ? 1 : 0);
    std::ofstream(path_ / (std::to_string(rank) + kTraceSuffix), std::ios::binary) << job.bytes();
  }

  std::filesystem::path path_;
};

TEST_F(Folder, OneReportCoversAThousandRanks) {
  for (uint32_t rank = 0; rank < 1024; ++rank) {
    const bool fails = rank == 300 || rank == 700;
    add_rank(rank, fails ? 14 * kGiB : 2 * kGiB, fails, 5000 - rank, rank == 41 ? 40 : rank);
  }
  const Report report = analyze({path_}, {});
  ASSERT_TRUE(report.ranks);
  const Ranks& ranks = *report.ranks;
  EXPECT_EQ(report.processes.size(), 1024);
  EXPECT_EQ(report.process.rank, 700);
  EXPECT_EQ(ranks.lead_us, 400);
  EXPECT_EQ(ranks.median.peak_requested, 3 * kGiB);
  ASSERT_EQ(ranks.differences.size(), 1);
  EXPECT_EQ(location_of(ranks.differences[0].where), "train.py:2");
  EXPECT_EQ(ranks.differences[0].bytes - ranks.differences[0].median_bytes, 12 * kGiB);
  EXPECT_THAT(render_text(report, {}), testing::HasSubstr("Rank 41 works on rank 40's GPU (GPU 0 of node5)"));
}

TEST_F(Folder, EqualRanksOnTheirOwnGpusRaiseNothing) {
  for (uint32_t rank = 0; rank < 16; ++rank) add_rank(rank, kGiB, false);
  const Report report = analyze({path_}, {});
  ASSERT_TRUE(report.ranks);
  EXPECT_FALSE(report.ranks->first_failed);
  EXPECT_TRUE(report.ranks->differences.empty());
  EXPECT_TRUE(report.ranks->misplaced.empty());
}

TEST_F(Folder, ATraceUnderTwoNamesIsOneProcess) {
  add_rank(0, kGiB, true);
  std::filesystem::create_directory_symlink(path_, path_ / "latest");
  EXPECT_EQ(analyze({path_, path_ / "latest"}, {}).processes.size(), 1);
}

}  // namespace
}  // namespace whyoom
