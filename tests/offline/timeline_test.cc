#include "analyzer/timeline/timeline.h"

#include <gtest/gtest.h>

#include <random>

#include "analyzer/timeline/address_map.h"
#include "tests/offline/fixture.h"

namespace whyoom {
namespace {

constexpr uint64_t kSpike = 4 * kGiB;

// Blocks come and go at random on lines 1 to 3. Line 4 has spikes that last one event, each a byte above the last.
Job restless_job(uint32_t seed, int events, std::vector<uint64_t>& spike_times) {
  std::mt19937 random(seed);
  Job job;
  std::vector<uint64_t> live;
  for (int index = 0; index < events; ++index) {
    if (index % (events / 10) == events / 20) {
      const uint64_t spike = job.allocate(Job::kPool, kSpike + spike_times.size(), 4);
      spike_times.push_back(job.time());
      job.free(Job::kPool, spike);
    } else if (live.size() > random() % 64) {
      std::swap(live[random() % live.size()], live.back());
      if (random() % 4 == 0) job.event({.kind = EventKind::FREE_REQUESTED, .heap = Job::kPool, .address = live.back()});
      job.free(Job::kPool, live.back());
      live.pop_back();
    } else {
      live.push_back(job.allocate(Job::kPool, 1 + random() % kMiB, 1 + random() % 3));
    }
    if (random() % 1000 == 0) job.end_chunk();
  }
  job.exit(0);
  return job;
}

TEST(Timeline, KeepsEverySpikeInBoundedSpace) {
  std::vector<uint64_t> spike_times;
  const ScratchFile file(restless_job(1, 200'000, spike_times).bytes());
  Investigation source = investigate({file.path()}, {.depth = Depth::kCause});
  const DeviceTimeline device = build_timeline(source, {.columns = 64}).devices.at(0);

  EXPECT_LT(device.levels.size(), 1000);
  const Band& spikes =
      *std::ranges::find(device.holders, "train.py:4", [](const Band& band) { return say(band.name); });
  for (size_t index = 0; index < spike_times.size(); ++index) {
    const auto level =
        std::ranges::find(device.levels, spike_times[index], [](const Level& some) { return some.moment.time; });
    ASSERT_NE(level, device.levels.end());
    EXPECT_EQ(spikes.bytes[level - device.levels.begin()], kSpike + index);
  }
  EXPECT_EQ(std::ranges::max(device.levels, {}, &Level::requested).requested,
            source.report.devices[0].pool->peak.requested);
}

TEST(Timeline, EveryLevelIsAStateThatTheReportFindsToo) {
  for (const uint32_t seed : {2, 3, 4}) {
    std::vector<uint64_t> spike_times;
    const ScratchFile file(restless_job(seed, 2000, spike_times).bytes());
    Investigation source = investigate({file.path()}, {.depth = Depth::kCause});
    const auto report_at = [&](uint64_t time) {
      return analyze({file.path()}, {.moment = MomentKind::kTime, .time = time, .depth = Depth::kCause});
    };
    size_t stills = 0;
    const auto check_still = [&](const Still& still, const Replay& state) {
      if (still.kind != MomentKind::kTime || still.device != 0) return;
      ++stills;
      EXPECT_EQ(state.device(0).pool.current, report_at(still.moment.time).devices[0].pool->current);
    };
    const DeviceTimeline device = build_timeline(source, {64, 4, check_still}).devices.at(0);
    EXPECT_GE(stills, 8);

    for (size_t index = 0; index < device.levels.size(); index += 7) {
      const Report report = report_at(device.levels[index].moment.time);
      EXPECT_EQ(device.levels[index].requested, report.devices[0].pool->current.requested);
      std::map<std::string, uint64_t> held;
      for (const Holder& holder : report.holders) held[name_of(holder.where)] = holder.bytes;
      for (const Band& band : device.holders) EXPECT_EQ(band.bytes[index], held[say(band.name)]) << say(band.name);
    }
  }
}

TEST(Timeline, MarksCountEveryRefusalButAPoolsOwnRetries) {
  Job job;
  for (int index = 0; index < 5000; ++index) {
    job.refuse(Job::kDriver, kGiB, [](trace::Refusal& refusal) { refusal.set_inside_pool(true); });
    job.refuse(Job::kPool, kGiB);
    job.free(Job::kPool, job.allocate(Job::kPool, kMiB));
  }
  job.exit(0);
  const ScratchFile file(job.bytes());
  Investigation source = investigate({file.path()}, {.depth = Depth::kCause});
  const DeviceTimeline device = build_timeline(source, {.columns = 64}).devices.at(0);
  uint64_t marked = 0;
  for (const RefusalMark& mark : device.refusals) marked += mark.count;
  EXPECT_EQ(marked, 5000);
  EXPECT_LT(device.refusals.size(), 300);
}

TEST(AddressMap, MergingKeepsEveryByteTheLargestHoleAndItsPin) {
  std::mt19937 random(5);
  Job job;
  for (int index = 0; index < 2000; ++index) {
    const uint64_t start = job.segment(2 * kMiB, 512);
    for (uint64_t offset = 4096; offset < 2 * kMiB; offset += 512 * kMiB / 1024)
      job.event({EventKind::ALLOC, Job::kPool, 2, 0, 0, 1, 0, start + offset, 512, 512 * (1 + random() % 100)});
    if (index == 1000) job.segment(kGiB, 512, 3);
  }
  job.allocate(Job::kDriver, 100 * kMiB);
  const ScratchFile file(job.bytes());
  const Investigation source = investigate({file.path()}, {.moment = MomentKind::kEnd, .depth = Depth::kCause});
  const Replay state = source.store->replay_to(source.moment.position);
  const MemoryState& device = source.report.devices[0];

  for (const size_t detail : {50, 1'000'000}) {
    MapPiece sum;
    size_t count = 0;
    std::vector<uint32_t> pins;
    for (const MapSegment& segment : map_addresses(state, source.store->catalog, 0, detail)) {
      uint64_t filled = 0;
      for (const MapPiece& piece : segment.pieces) {
        filled += piece.bytes;
        sum.hole_bytes += piece.hole_bytes;
        sum.blocks += piece.blocks;
        if (piece.kind == PieceKind::kHole) sum.largest = std::max(sum.largest, piece.bytes);
        if (piece.kind == PieceKind::kPin) pins.push_back(piece.site);
      }
      EXPECT_EQ(filled, segment.bytes);
      sum.bytes += segment.pooled ? segment.bytes : 0;
      count += segment.pieces.size();
    }
    EXPECT_LE(count, 4 * detail);
    EXPECT_EQ(sum.bytes, device.pool->current.reserved);
    EXPECT_EQ(sum.hole_bytes, device.fragmentation->hole_bytes);
    EXPECT_EQ(sum.largest, device.fragmentation->largest_hole);
    EXPECT_EQ(sum.blocks, 2000 * 5 + 2);
    EXPECT_EQ(pins, std::vector<uint32_t>{3});
  }
}

}  // namespace
}  // namespace whyoom
