// Each job is recorded twice, whole and within a small limit, and the two reports must agree.
#include <gmock/gmock.h>

#include <random>

#include "analyzer/store/trace_store.h"
#include "tests/recorder/writer_fixture.h"

namespace whyoom::recorder {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr uint64_t kSlots = 4096;
constexpr uint64_t kLimit = 2 * kMiB;
constexpr uint64_t kSlab = kGiB;

// Thread 1 churns on line 2. Line 1 holds a block from the start.
class Script {
 public:
  Script(Recorder& recorder, uint64_t seed) : recorder_(recorder), random_(seed) {
    event({EventKind::ALLOC, Job::kDriver, 1, 0, 0, 1, 0, kSlab, 8 * kGiB, 8 * kGiB});
    event({EventKind::SEGMENT_ALLOC, Job::kPool, 1, 0, 0, 1, 0, kSlab, 8 * kGiB, 8 * kGiB});
    allocate(1, kSlab, 12345);
  }

  void event(Event event) {
    event.time = time_ += 1 + random_() % 50;
    recorder_.ring.append(event);
  }
  void allocate(uint32_t line, uint64_t address, uint64_t bytes, uint32_t thread = 1) {
    event({EventKind::ALLOC, Job::kPool, line, 0, 0, thread, 0, address, bytes, round_up(bytes, 512)});
  }
  void free(uint64_t address) { event({.kind = EventKind::FREE, .heap = Job::kPool, .address = address}); }
  void churn(int events) {
    for (int index = 0; index < events; ++index) {
      const uint64_t slot = random_() % live_.size();
      const uint64_t address = kSlab + (1 + slot) * kMiB;
      live_[slot] ? free(address) : allocate(2, address, 1 + random_() % kMiB);
      live_[slot] = !live_[slot];
      if (index % 5000 == 0) sample();
    }
  }
  void spike(uint64_t bytes) {
    allocate(3, kSlab + kGiB, bytes);
    free(kSlab + kGiB);
  }
  // The refused line again, at half the size, which is a recovery.
  void retry(uint64_t refused) {
    allocate(4, kSlab + kGiB, refused / 2);
    free(kSlab + kGiB);
  }
  void sample() {
    recorder_.note(++time_, [](trace::Note& note) {
      trace::Sample& sample = *note.mutable_sample();
      sample.set_free_bytes(Job::kCard - 8 * kGiB - Job::kContext);
      sample.set_settled(true);
      sample.set_has_context(true);
    });
  }
  void refuse(uint16_t heap, uint64_t bytes, uint32_t thread) {
    sample();
    recorder_.note(++time_, [&](trace::Note& note) {
      trace::Refusal& refusal = *note.mutable_refusal();
      refusal.set_heap(heap);
      refusal.set_requested(bytes);
      refusal.set_growth(bytes);
      refusal.set_site(4);
      refusal.set_thread(thread);
      refusal.set_error(2);
    });
  }
  void exit(int status) {
    recorder_.note(++time_, [&](trace::Note& note) { note.mutable_exit()->set_status(status); });
  }
  std::mt19937_64& random() { return random_; }

 private:
  Recorder& recorder_;
  std::mt19937_64 random_;
  std::array<bool, 200> live_{};
  uint64_t time_ = 0;
};

uint64_t bytes_on_disk(const fs::path& trace) {
  uint64_t bytes = 0;
  for (const char* suffix : {"", kThinnedCopySuffix, kJournalSuffix}) {
    std::error_code absent;
    const uint64_t size = fs::file_size(trace.string() + suffix, absent);
    bytes += absent ? 0 : size;
  }
  return bytes;
}

auto figures(const Report& report) {
  std::vector<uint64_t> numbers{report.moment_time, report.survived_count, report.coverage.ends_early,
                                static_cast<uint64_t>(report.verdict.cause)};
  for (const auto& refusal : {report.failure, report.largest_survived}) {
    numbers.insert(numbers.end(), {refusal ? refusal->time : 0, refusal ? *refusal->requested : 0});
  }
  for (const Figures& layer : {*report.devices.at(0).pool, report.devices.at(0).driver}) {
    numbers.insert(numbers.end(), {layer.current.requested, layer.current.reserved, layer.peak.requested,
                                   layer.peak.allocated, layer.peak.reserved, layer.peak_time, layer.allocations});
  }
  for (const LedgerRow& row : report.devices.at(0).ledger.rows) numbers.push_back(row.bytes);
  for (const auto* holders : {&report.holders, &report.peak_holders}) {
    for (const Holder& holder : *holders) {
      numbers.insert(numbers.end(), {holder.bytes, holder.count, holder.where.frames.at(0).line});
    }
  }
  return numbers;
}

class Thinning : public testing::Test {
 protected:
  void record(uint64_t seed, const std::function<void(Script&)>& job) {
    for (Recorder* recorder : {&whole_, &bounded_}) {
      recorder->serve_during([&] {
        Script script(*recorder, seed);
        job(script);
      });
    }
    ASSERT_LE(bytes_on_disk(bounded_.path()), kLimit);
    ASSERT_GT(bytes_on_disk(whole_.path()), 2 * kLimit);
    for (const std::optional<MomentKind> moment :
         {std::optional<MomentKind>(), {MomentKind::kPeak}, {MomentKind::kEnd}}) {
      EXPECT_EQ(figures(analyze({bounded_.path()}, {.moment = moment})),
                figures(analyze({whole_.path()}, {.moment = moment})));
    }
  }

  Recorder whole_{kSlots, 60s};
  Recorder bounded_{kSlots, 60s, kLimit};
};

TEST_F(Thinning, AnEarlyPeakAndTheFirstBlockOutlastTheirEvents) {
  record(1, [](Script& script) {
    script.churn(20'000);
    script.spike(3 * kGiB);
    script.churn(800'000);
    script.exit(0);
  });
  const Report report = analyze({bounded_.path()}, {});
  EXPECT_EQ(report.holders.front().bytes, 3 * kGiB);
  EXPECT_EQ(report.holders.back().bytes, 12345);
  EXPECT_THAT(say(report.notes), testing::Contains(HasSubstr("--max-size")));
  EXPECT_THAT([&] { analyze({bounded_.path()}, {.moment = MomentKind::kTime, .time = 1000}); },
              IsRejected("were removed"));
}

TEST_F(Thinning, TheTimelineBoundsEveryRemovedEvent) {
  record(2, [](Script& script) { script.churn(800'000); });
  const TraceStore whole(std::make_unique<TraceFile>(whole_.path()));
  const TraceStore bounded(std::make_unique<TraceFile>(bounded_.path()));
  ASSERT_TRUE(bounded.thinned);
  EXPECT_EQ(bounded.events + bounded.thinned->events, whole.events);

  const std::vector<CoarsePoint>& timeline = bounded.thinned->timeline.at(0);
  EXPECT_THAT(timeline.size(), testing::AllOf(testing::Ge(512), testing::Le(1024)));
  std::vector<std::pair<uint64_t, uint64_t>> expected{{0, 0}};
  HeapState pool;
  uint64_t seen = 0;
  TraceChunk chunk;
  for (size_t index = 0; index < whole.file->chunk_count(); ++index) {
    whole.file->read_chunk(index, chunk);
    chunk.events().for_each([&](const Event& event) {
      if (seen++ >= bounded.thinned->events) return false;
      const uint64_t before = pool.totals().requested;
      expected.resize(event.time / bounded.thinned->interval_us + 1, {before, before});
      if (event.heap == Job::kPool) pool.apply(event);
      auto& [least, most] = expected.back();
      least = std::min(least, pool.totals().requested);
      most = std::max(most, pool.totals().requested);
      return true;
    });
  }
  for (size_t index = 0; index < expected.size(); ++index) {
    ASSERT_EQ(std::pair(timeline.at(index).least_requested, timeline[index].most_requested), expected[index]) << index;
  }
}

TEST_F(Thinning, AFatalRefusalOutlastsOtherThreadsAndTheirRefusals) {
  record(3, [](Script& script) {
    for (int round = 0; round < 400; ++round) {
      if (round == 30) script.refuse(Job::kPool, 9 * kGiB, 2);
      script.refuse(Job::kPool, 8 * kGiB + script.random()() % kGiB, 1);
      script.retry(8 * kGiB);
      script.churn(2000);
    }
    script.exit(1);
  });
  const Report report = analyze({bounded_.path()}, {});
  EXPECT_EQ(report.failure.value().requested, 9 * kGiB);
  EXPECT_EQ(report.survived_count, 400);
}

TEST_F(Thinning, BurstsOfRefusalsAreCountedAsInTheWholeTrace) {
  record(4, [](Script& script) {
    for (int round = 0; round < 8; ++round) {
      for (int burst = 0; burst < 300; ++burst)
        script.refuse(round % 2 != 0 ? Job::kPool : Job::kDriver, kGiB + burst, 1);
      script.retry(kGiB);
      script.churn(100'000);
    }
    script.exit(1);
  });
  EXPECT_EQ(analyze({bounded_.path()}, {}).survived_count, 2400);
}

TEST_F(Thinning, EndlessShapesAndSamplesStayWithinTheLimit) {
  bounded_.serve_during([&] {
    Script script(bounded_, 5);
    for (uint32_t id = 1; id < 200'000; ++id) {
      bounded_.note(0, [&](trace::Note& note) {
        note.mutable_tensor()->set_id(id);
        for (int axis = 0; axis < 4; ++axis) note.mutable_tensor()->add_shape(static_cast<int>(script.random()()));
      });
      if (id % 4 == 0) script.sample();
    }
  });
  EXPECT_LE(bytes_on_disk(bounded_.path()), kLimit);
  EXPECT_EQ(analyze({bounded_.path()}, {}).holders.at(0).where.frames.at(0).line, 1);
}

TEST_F(Thinning, ATraceIsReadWholeWhileItIsWrittenAndThinned) {
  std::atomic<bool> done = false;
  std::atomic<int> reads = 0;
  const std::jthread reader([&] {
    TraceStore follower(bounded_.path());
    for (uint64_t followed = 0, read = 0; !done; ++reads) {
      const auto all_events = [](const TraceStore& history) {
        return history.events + (history.thinned ? history.thinned->events : 0);
      };
      follower.catch_up(false);
      const uint64_t now_followed = all_events(follower);
      EXPECT_GE(now_followed, std::exchange(followed, now_followed));
      const TraceStore history(std::make_unique<TraceFile>(bounded_.path()));
      EXPECT_GE(all_events(history), std::max(followed, std::exchange(read, all_events(history))));
      EXPECT_FALSE(history.coverage.ends_early);
    }
  });
  bounded_.serve_during([&] {
    Script script(bounded_, 6);
    for (int round = 0; round < 80 || reads < 20; ++round) script.churn(10'000);
  });
  done = true;
}

}  // namespace
}  // namespace whyoom::recorder
