#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "tests/recorder/writer_fixture.h"
#include "trace_format/note.h"

namespace whyoom::recorder {
namespace {

using namespace std::chrono_literals;

class Journal : public testing::Test {
 protected:
  static constexpr uint64_t kSlots = 256;
  static constexpr int kThreads = 4;
  static constexpr int kSteps = 20000;

  // Each thread has a line of its own, and returns the bytes that it leaves live.
  static uint64_t produce(JournalRing& ring, uint32_t line) {
    std::mt19937 random(line);
    std::map<uint64_t, uint64_t> live;
    for (int step = 0; step < kSteps; ++step) {
      const uint64_t address = (uint64_t{line} << 32) + random() % 100 * 4096;
      const uint64_t bytes = 1 + random() % 4096;
      if (live.erase(address) != 0) {
        ring.append({.kind = EventKind::FREE, .heap = Job::kPool, .address = address});
      } else {
        ring.append({EventKind::ALLOC, Job::kPool, line, 0, 0, line, 0, address, bytes, bytes});
        live[address] = bytes;
      }
      if (step % 1000 != 0) continue;
      const std::string text = std::to_string(line * kSteps + step) + std::string(random() % 300, '.');
      ring.append_note(
          encode_note(wire::Note::warning, 0, [&](Fields& note) { note.add_text(wire::Warning::text, text); }),
          NoteKind::kDefinition);
    }
    uint64_t total = 0;
    for (const auto& [address, bytes] : live) total += bytes;
    return total;
  }

  // Checks that live blocks and notes arrive whole.
  Report record(std::chrono::milliseconds patience, std::chrono::milliseconds write_time) {
    Recorder recorder(kSlots, patience);
    JournalRing& ring = recorder.ring;
    std::atomic<int> running = kThreads;
    std::array<uint64_t, kThreads + 1> left_live{};
    std::vector<std::jthread> threads;
    for (uint32_t line = 1; line <= kThreads; ++line) {
      threads.emplace_back([&, line] {
        left_live[line] = produce(ring, line);
        --running;
      });
    }
    while (running != 0 || ring.spilling() || ring.tail() != ring.head()) {
      std::this_thread::sleep_for(write_time);
      recorder.writer.drain();
    }

    Report report = analyze({recorder.path()}, {.moment = MomentKind::kEnd});
    EXPECT_EQ(report.holders.size(), kThreads);
    for (const Holder& holder : report.holders) EXPECT_EQ(holder.bytes, left_live.at(holder.where.frames.at(0).line));
    EXPECT_EQ(std::ranges::count_if(say(report.notes), [](const std::string& note) { return std::isdigit(note[0]); }),
              kThreads * kSteps / 1000);
    EXPECT_EQ(report.events + report.coverage.lost_events, kThreads * kSteps);
    EXPECT_FALSE(report.coverage.ends_early);
    const auto tells_of_loss = [](const std::string& note) { return note.find("fast enough") != std::string::npos; };
    EXPECT_EQ(std::ranges::any_of(say(report.notes), tells_of_loss), report.coverage.lost_events != 0);
    return report;
  }
};

TEST_F(Journal, PatientProducersLoseNothing) { EXPECT_EQ(record(60s, 0ms).coverage.lost_events, 0); }

TEST_F(Journal, ASlowWriterCostsHistoryButNotLiveBlocks) { EXPECT_GT(record(0ms, 2ms).coverage.lost_events, 0); }

TEST_F(Journal, BlocksThatWereLiveAtARefusalAreKept) {
  Recorder recorder(kSlots, 0ms);
  JournalRing& ring = recorder.ring;
  for (uint64_t slot = 0; slot < kSlots; ++slot) ring.append({.kind = EventKind::FREE, .heap = Job::kPool});
  ring.append({EventKind::ALLOC, Job::kPool, 1, 0, 0, 1, 0, 4096, 100, 100});
  ring.append_note(
      encode_note(wire::Note::refusal, 0, [](Fields& note) { note.add_uint32(wire::Refusal::heap, Job::kPool); }),
      NoteKind::kObservation);
  ring.append({.kind = EventKind::FREE, .heap = Job::kPool, .address = 4096});
  ASSERT_TRUE(ring.spilling());
  recorder.writer.drain();
  EXPECT_EQ(analyze({recorder.path()}, {}).holders.at(0).bytes, 100);
}

TEST_F(Journal, AWriterThatNeverReturnsEndsTheRecordingNotTheJob) {
  Recorder recorder(kSlots, 1ms);
  JournalRing& ring = recorder.ring;
  const auto flood = [&] {
    for (uint64_t block = 0; block < 1'000'000; ++block) ring.append({.kind = EventKind::ALLOC, .address = block});
  };
  EXPECT_THROW(flood(), std::runtime_error);
}

}  // namespace
}  // namespace whyoom::recorder
