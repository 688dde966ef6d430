#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <random>

#include "analyzer/store/trace_store.h"
#include "tests/recorder/writer_fixture.h"

namespace whyoom::recorder {
namespace {

using namespace std::chrono_literals;

// Scans what a core would hold of a stopped process: shared memory, and private mappings of which a page has been
// written.
std::optional<CoreImage::Recovered> recover_from(pid_t pid) {
  const std::string folder = "/proc/" + std::to_string(pid);
  std::ifstream maps(folder + "/smaps");
  std::ifstream memory(folder + "/mem", std::ios::binary);
  const auto read = [&](uint64_t address, size_t size) {
    std::string bytes(size, '\0');
    memory.clear();
    memory.seekg(static_cast<std::streamoff>(address)).read(bytes.data(), static_cast<std::streamsize>(size));
    return bytes;
  };
  CoreImage image;
  uint64_t begin = 0;
  uint64_t end = 0;
  bool shared_memory = false;
  for (std::string line; std::getline(maps, line);) {
    if (line.find('-') < line.find(' ')) {
      begin = std::stoull(line, nullptr, 16);
      end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
      shared_memory = line.find("/SYSV") != std::string::npos;
    }
    if (!line.starts_with("Anonymous:") || (std::stoull(line.substr(10)) == 0 && !shared_memory) ||
        end - begin > 64 * kMiB)
      continue;
    for (uint64_t page = begin; page < end; page += 4096) {
      if (const uint64_t bytes = CoreImage::region_bytes(read(page, 256), page)) image.add_region(read(page, bytes));
    }
  }
  return image.recover();
}

// Block n has n + 1 bytes and is freed just before block n + kLive is allocated, so the count of events gives the
// state.
constexpr uint64_t kLive = 100;

void append_event(JournalRing& ring, uint64_t serial) {
  const uint64_t block = serial / 2;
  const uint64_t address = 4096 * (1 + block % kLive);
  if (serial % 2 == 0)
    return ring.append({.kind = EventKind::FREE, .heap = Job::kPool, .time = serial, .address = address});
  ring.append({EventKind::ALLOC, Job::kPool, 2, 0, 0, 1, serial, address, block + 1, block + 1});
}

uint64_t live_bytes_after(uint64_t events) {
  const uint64_t allocated = events / 2;
  uint64_t bytes = 0;
  for (uint64_t age = 0; age < std::min(allocated, kLive - events % 2); ++age) bytes += allocated - age;
  return bytes;
}

TEST(CoreImage, HoldsEveryEventUpToAnyInstant) {
  auto* appended = static_cast<std::atomic<uint64_t>*>(
      mmap(nullptr, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  const pid_t job = fork();
  if (job == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Recorder recorder(1 << 14, 600s);
    recorder.writer.close();
    recorder.ring.set_id(0);
    std::filesystem::remove(recorder.path());
    recorder.serve_during([&] {
      for (;; ++*appended) append_event(recorder.ring, *appended);
    });
  }
  std::mt19937 random(1);
  int thinned = 0;
  while (*appended == 0) std::this_thread::sleep_for(1ms);
  for (int stop = 0; (stop < 25 || thinned < 5) && !HasFailure(); ++stop) {
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 30'000));
    kill(job, SIGSTOP);
    waitpid(job, nullptr, WUNTRACED);
    const CoreImage::Recovered recovered = recover_from(job).value_or(CoreImage::Recovered{});
    const uint64_t at_least = *appended;
    kill(job, SIGCONT);
    EXPECT_TRUE(recovered.has_end);

    const TraceStore history(std::make_unique<TraceFile>(ScratchFile(recovered.trace).path()));
    const uint64_t events = history.events + (history.thinned ? history.thinned->events : 0);
    EXPECT_THAT(events, testing::AnyOf(at_least, at_least + 1));
    EXPECT_EQ(history.devices.at(0).usage.pool.current.requested, live_bytes_after(events));
    EXPECT_EQ(history.catalog.sites.all().size(), 4);
    EXPECT_LT(recovered.trace.size(), 6 * kMiB);
    thinned += history.thinned.has_value();
  }
  kill(job, SIGKILL);
  waitpid(job, nullptr, 0);
}

TEST(CoreImage, ACutCoreGivesWholeChunksAndSaysThatItsEndIsMissing) {
  ImageMemory memory;
  Job job;
  job.allocate(Job::kDriver, kMiB);
  memory.append(job.bytes(), 0);
  const std::string_view region(memory.trace().begin() - sizeof(ImageHeader), memory.trace().end());
  EXPECT_EQ(CoreImage::region_bytes(region, reinterpret_cast<uint64_t>(region.data())), region.size());
  EXPECT_EQ(CoreImage::region_bytes(region, 4096), 0) << "a copy of it, somewhere else";
  std::set<size_t> lengths;
  for (size_t size = 0; size <= region.size(); ++size) {
    CoreImage image;
    image.add_region(std::string(region.substr(0, size)));
    const std::optional<CoreImage::Recovered> recovered = image.recover();
    ASSERT_FALSE(recovered && recovered->has_end);
    lengths.insert(recovered ? recovered->trace.size() : 0);
  }
  EXPECT_THAT(lengths, testing::ElementsAre(0, Job().bytes().size(), job.bytes().size()));
}

TEST(Writer, ALaterTraceHasEarlierDefinitionsAndBlocksButNoEarlierEnding) {
  Recorder recorder(256, 60s);
  recorder.ring.append({EventKind::ALLOC, Job::kPool, 3, 0, 0, 1, 5, 4096, 100, 512});
  recorder.note(6, [](trace::Note& note) { note.mutable_warning()->set_text("about the first trace"); });
  recorder.note(7, [](trace::Note& note) { note.mutable_exit()->set_detached(true); });
  recorder.writer.close();
  recorder.ring.append({EventKind::ALLOC, Job::kPool, 3, 0, 0, 1, 8, 8192, 10, 512});
  recorder.writer.drain();
  EXPECT_EQ(TraceStore(std::make_unique<TraceFile>(recorder.path())).events, 1);

  const ScratchFile second("");
  recorder.open(second.path());
  const Report report = analyze({second.path()}, {});
  EXPECT_EQ(report.holders.at(0).bytes, 110);
  EXPECT_EQ(report.holders.at(0).where.frames.at(0).line, 3);
  EXPECT_THAT(say(report.notes), testing::Not(testing::Contains(testing::HasSubstr("detached"))));
  EXPECT_THAT(say(report.notes), testing::Not(testing::Contains("about the first trace")));

  recorder.writer.close();
  recorder.writer.forget_blocks();
  const ScratchFile third("");
  recorder.open(third.path());
  EXPECT_THAT(analyze({third.path()}, {}).holders, testing::IsEmpty());
}

}  // namespace
}  // namespace whyoom::recorder
