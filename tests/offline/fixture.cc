#include "tests/offline/fixture.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <utility>

#include "trace_format/journal.h"

namespace whyoom {

ScratchFile::ScratchFile(std::string_view bytes) {
  std::string name = testing::TempDir() + "whyoom-XXXXXX";
  close(mkstemp(name.data()));
  path_ = name;
  std::ofstream(path_, std::ios::binary) << bytes;
}

ScratchFile::~ScratchFile() {
  unlink(path_.c_str());
  unlink((path_.string() + kJournalSuffix).c_str());
}

Job::Job(const std::string& file) {
  note([](trace::Note& note) {
    note.mutable_process()->set_pid(kPid);
    note.mutable_process()->set_journal_id(kJournalId);
  });
  note([](trace::Note& note) { note.mutable_device()->set_total_bytes(kCard); });
  for (const uint16_t id : {kDriver, kPool, kPinned, kOtherGpuPool}) {
    note([&](trace::Note& note) {
      trace::Heap& heap = *note.mutable_heap();
      heap.set_id(id);
      heap.set_device(id == kPinned ? kHost : id == kOtherGpuPool ? 1 : 0);
      heap.set_memory(id == kPinned ? trace::PINNED : trace::DEVICE);
      heap.set_framework(id == kPool || id == kOtherGpuPool ? "pytorch" : "");
    });
  }
  for (int line = 1; line <= 4; ++line) {
    note([&](trace::Note& note) {
      note.mutable_python_code()->set_id(line);
      note.mutable_python_code()->set_file(file);
      note.mutable_python_code()->set_first_line(line);
    });
    note([&](trace::Note& note) {
      trace::PythonStack& stack = *note.mutable_python_stack();
      stack.set_id(line);
      stack.add_code(line);
      stack.add_offset(0);
      stack.add_entry(true);
    });
    note([&](trace::Note& note) {
      note.mutable_site()->set_id(line);
      note.mutable_site()->set_python_stack(line);
    });
  }
  end_chunk();
}

void Job::note(const std::function<void(trace::Note&)>& fill) {
  trace::Note note;
  note.set_time(++time_);
  fill(note);
  chunk_.add_note(note.SerializeAsString());
}

void Job::event(Event event) {
  event.time = ++time_;
  chunk_.add(event);
}

uint64_t Job::allocate(uint16_t heap, uint64_t bytes, uint32_t line, uint32_t thread) {
  const uint64_t address = std::exchange(next_address_, next_address_ + round_up(bytes, 2 * kMiB));
  event({EventKind::ALLOC, heap, line, 0, 0, thread, 0, address, bytes, bytes});
  if (heap == kDriver) driver_blocks_[address] = round_up(bytes, 2 * kMiB);
  return address;
}

uint64_t Job::segment(uint64_t bytes, uint64_t block_bytes, uint32_t line, uint32_t lane) {
  const uint64_t address = allocate(kDriver, bytes, line);
  event({EventKind::SEGMENT_ALLOC, kPool, line, 0, lane, 1, 0, address, bytes, bytes});
  event({EventKind::ALLOC, kPool, line, 0, lane, 1, 0, address, block_bytes, round_up(block_bytes, 512)});
  return address;
}

void Job::free(uint16_t heap, uint64_t address) {
  event({.kind = EventKind::FREE, .heap = heap, .address = address});
  if (heap == kDriver) driver_blocks_.erase(address);
}

void Job::sample(std::vector<Neighbour> others, std::optional<uint32_t> own_pid, uint64_t context) {
  uint64_t own = context;
  for (const auto& [address, bytes] : driver_blocks_) own += bytes;
  others.push_back({own_pid.value_or(0), own});
  note([&](trace::Note& note) {
    trace::Sample& sample = *note.mutable_sample();
    sample.set_free_bytes(kCard);
    sample.set_settled(true);
    sample.set_has_context(true);
    sample.set_has_processes(own_pid.has_value());
    for (const Neighbour& process : others) {
      sample.set_free_bytes(sample.free_bytes() - process.bytes);
      if (!own_pid || process.pid == 0) continue;
      sample.add_pid(process.pid);
      sample.add_process_bytes(process.bytes);
    }
  });
}

void Job::refuse(uint16_t heap, uint64_t bytes, const std::function<void(trace::Refusal&)>& adjust) {
  note([&](trace::Note& note) {
    trace::Refusal& refusal = *note.mutable_refusal();
    refusal.set_heap(heap);
    refusal.set_requested(bytes);
    refusal.set_growth(bytes);
    refusal.set_site(4);
    refusal.set_thread(1);
    refusal.set_error(2);
    if (adjust) adjust(refusal);
  });
}

void Job::exit(int status) {
  note([&](trace::Note& note) { note.mutable_exit()->set_status(status); });
}

void Job::end_chunk() {
  if (!chunk_.empty()) bytes_ += chunk_.finish(0);
}

std::string Job::bytes() {
  end_chunk();
  return bytes_;
}

Report Job::report(const ReportOptions& options) { return analyze({ScratchFile(bytes()).path()}, options); }

int64_t row(const Report& report, std::string_view name) {
  for (const LedgerRow& row : report.devices.at(0).ledger.rows) {
    if (say(row.name) == name) return row.bytes;
  }
  return -1;
}

}  // namespace whyoom
