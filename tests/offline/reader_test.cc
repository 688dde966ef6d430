#include "trace_format/reader.h"

#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "analyzer/store/seal.h"
#include "tests/offline/fixture.h"
#include "trace_format/journal.h"
#include "viewer/json/json.h"
#include "viewer/text/report.h"

namespace whyoom {
namespace {

using testing::HasSubstr;

std::vector<Event> read_events(const TraceFile& file) {
  std::vector<Event> events;
  TraceChunk chunk;
  for (size_t index = 0; index < file.chunk_count(); ++index) {
    file.read_chunk(index, chunk);
    chunk.events().for_each([&](const Event& event) {
      events.push_back(event);
      return true;
    });
  }
  return events;
}

Event random_event(std::mt19937_64& random) {
  const auto any = [&] { return random() >> random() % 64; };
  Event event{.kind = static_cast<EventKind>(1 + random() % 9),
              .heap = static_cast<uint16_t>(1 + random() % 4),
              .site = static_cast<uint32_t>(any()),
              .time = any(),
              .address = any()};
  if (!has_details(event.kind)) return event;
  event.tensor = any();
  event.lane = any();
  event.thread = any();
  event.requested = any();
  event.size = any();
  return event;
}

std::string failing_job() {
  Job job;
  for (int chunk = 0; chunk < 3; ++chunk) {
    job.segment(5 * kGiB, 5 * kGiB, 1 + chunk);
    job.end_chunk();
  }
  job.sample();
  job.refuse(Job::kPool, kGiB);
  job.exit(1);
  return job.bytes();
}

TEST(Reader, EventsComeBackAsWritten) {
  std::mt19937_64 random(3);
  std::string bytes = Job().bytes();
  std::vector<Event> written;
  ChunkWriter chunk;
  for (int index = 0; index < 10000; ++index) {
    chunk.add(written.emplace_back(random_event(random)));
    if (random() % 1000 == 0) bytes += chunk.finish(0);
  }
  const ScratchFile file(bytes + chunk.finish(0));
  EXPECT_EQ(read_events(TraceFile(file.path())), written);
}

TEST(Reader, ATraceCutAtAnyByteIsReadUpToTheCut) {
  const std::string whole = failing_job();
  uint64_t events = 0;
  for (size_t size = 1; size < whole.size(); ++size) {
    const Report report = analyze({ScratchFile(whole.substr(0, size)).path()}, {});
    ASSERT_GE(report.events, events);
    ASSERT_TRUE(report.coverage.ends_early);
    ASSERT_EQ(report.verdict.cause, Cause::kUndetermined);
    ASSERT_THAT(render_text(report, {}), HasSubstr("The trace stops before the job did"));
    events = report.events;
  }
  EXPECT_EQ(events, 9);
  EXPECT_EQ(analyze({ScratchFile(whole).path()}, {}).verdict.cause, Cause::kCapacity);
  EXPECT_EQ(analyze({ScratchFile(whole + std::string(5000, '\0')).path()}, {}).verdict.cause, Cause::kCapacity);
}

TEST(Reader, NoFlippedBitChangesTheAnswer) {
  const std::string whole = failing_job();
  const auto answer = [](const std::string& bytes) {
    Report report = analyze({ScratchFile(bytes).path()}, {});
    report.process.trace = report.processes.at(0).trace = "";
    return render_json(report);
  };
  const std::string right = answer(whole);
  size_t refused = 0;
  for (size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    std::string damaged = whole;
    damaged[bit / 8] ^= static_cast<char>(1 << bit % 8);
    try {
      ASSERT_EQ(answer(damaged), right) << "bit " << bit;  // zstd has a few spare bits
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 7 * whole.size());
}

TEST(Reader, NonsenseInValidChunksDoesNoHarm) {
  std::mt19937_64 random(4);
  for (int round = 0; round < 200; ++round) {
    Job job;
    job.sample();
    for (int index = 0; index < 50; ++index) job.event(random_event(random));
    job.refuse(1 + random() % 5, random() >> random() % 64);
    const Report report = job.report();
    uint64_t sum = 0;
    for (const LedgerRow& row : report.find_device(0)->ledger.rows) sum += row.bytes;
    ASSERT_EQ(sum, Job::kCard);
    ASSERT_FALSE((render_text(report, {.bars = true}) + render_json(report)).empty());
  }
}

TEST(Reader, NamesWhatIsWrong) {
  const auto reading = [](const std::string& bytes) { return [bytes] { analyze({ScratchFile(bytes).path()}, {}); }; };
  EXPECT_THAT(reading(""), IsRejected("empty"));
  EXPECT_THAT(reading("whyoomj1"), IsRejected("journal"));
  EXPECT_THAT(reading(std::string(kTraceMagic) + "\x10\x02"), IsRejected("format version 2"));
  EXPECT_THAT(reading(trace_preamble() + "\x1a\xff\xff\xff\xff\x7f"), IsRejected("over 1 GiB"));
  Job job;
  job.allocate(9, 100);
  EXPECT_THAT(reading(job.bytes()), IsRejected("heap that is not defined"));
}

class Journal : public testing::Test {
 protected:
  static constexpr uint64_t kSlots = 8;

  void publish(uint64_t sequence) {
    ring_[sequence].publish(sequence,
                            Event{EventKind::ALLOC, Job::kPinned, 1, 0, 0, 1, 1, 4096 * (sequence + 1), 10, 10});
    header_.head = sequence + 1;
  }
  Report save_and_report() {
    std::ofstream(file_.path().string() + kJournalSuffix, std::ios::binary)
        .write(reinterpret_cast<const char*>(&header_), sizeof header_)
        .write(reinterpret_cast<const char*>(ring_.data()), sizeof ring_);
    return analyze({file_.path()}, {});
  }

  JournalHeader header_{kJournalMagic, Job::kJournalId, kSlots, 0, JournalHeader::kNoSpill, 0, 0};
  std::array<JournalSlot, kSlots> ring_{};
  ScratchFile file_{Job().bytes()};
};

TEST_F(Journal, UnfinishedRecordsAreSkipped) {
  publish(0);
  ring_[2].publish(2, NotePart{NotePart::kFirst, 60, {}});
  publish(4);
  const Report report = save_and_report();
  EXPECT_EQ(report.events, 2);
  EXPECT_FALSE(report.coverage.ends_early);
}

TEST_F(Journal, OneOfAnotherRunIsIgnored) {
  publish(0);
  header_.id = 1;
  EXPECT_EQ(save_and_report().events, 0);
}

TEST_F(Journal, ItIsNotJoinedToAFileThatHasLostItsEnd) {
  publish(3);
  header_.tail = 3;
  const Report report = save_and_report();
  EXPECT_EQ(report.events, 0);
  EXPECT_TRUE(report.coverage.ends_early);
}

TEST_F(Journal, NothingAfterALostSpillIsUsedEvenOnceSealed) {
  publish(0);
  publish(1);
  header_.spill_at = 1;
  EXPECT_TRUE(save_and_report().coverage.ends_early);
  seal_trace(file_.path(), JobExit{.signal = 9});
  const Report report = analyze({file_.path()}, {});
  EXPECT_FALSE(std::filesystem::exists(file_.path().string() + kJournalSuffix));
  EXPECT_EQ(report.events, 1);
  EXPECT_TRUE(report.coverage.ends_early);
}

}  // namespace
}  // namespace whyoom
