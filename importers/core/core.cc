#include "importers/core/core.h"

#include <elf.h>
#include <fmt/core.h>

#include <cstring>

#include "importers/core/bfc_heaps.h"
#include "importers/core/memory_search.h"
#include "importers/logs/log.h"
#include "trace_format/core_image.h"

namespace whyoom::importers {
namespace core {
namespace {

constexpr uint64_t kPage = 4096;
constexpr size_t kWindowBytes = 1 << 18;
constexpr size_t kMostNoteBytes = 256 << 20;
constexpr char kCut[] = "The core is cut short, as by a size limit, so part of the job's memory is missing.";

// One pass over the file, from its start to its end.
class Scan {
 public:
  explicit Scan(ByteStream& input)
      : input_(input),
        // A compressed file can be opened again if that proves necessary. A pipe cannot.
        file_(input, input.path() != "-" && std::filesystem::is_regular_file(input.path())
                         ? DumpFile::Access::kForward
                         : DumpFile::Access::kAnyOrder),
        extents_(read_extents(input, file_)) {
    for (const Extent& extent : extents_) {
      cut_ = !(extent.is_notes ? scan_notes(extent) : scan_memory(extent));
      if (cut_) break;
    }
  }

  std::unique_ptr<TraceFile> import() && {
    const std::optional<CoreImage::Recovered> recovered = image_.recover();
    return recovered ? import_recording(*recovered) : import_findings();
  }

 private:
  bool scan_notes(const Extent& extent) {
    const size_t wanted = std::min<uint64_t>(extent.size, kMostNoteBytes);
    const std::string notes = file_.read_string(extent.offset, wanted);
    read_notes(notes, process_);
    return notes.size() == wanted;
  }

  // Returns false where the file ends. Pages count from the extent's start, which gcore does not align in the file.
  bool scan_memory(const Extent& extent) {
    size_t kept = 0;
    for (uint64_t at = 0; at < extent.size;) {
      // The last page is always read, to show that the file reaches it.
      const uint64_t data =
          std::min(file_.next_data(extent.offset + at) - extent.offset, extent.size - 1) / kPage * kPage;
      if (data > at) kept = 0;
      at = std::max(at, data);
      const size_t wanted = std::min<uint64_t>(kWindowBytes, extent.size - at);
      const size_t count = file_.read(extent.offset + at, buffer_.data() + kept, wanted);
      if (!recorded_) search_.search({buffer_.data(), kept + count}, extent.address + at - kept);
      const uint64_t taken = take_regions({buffer_.data() + kept, count}, extent, at);
      if (count < wanted) return false;
      const size_t overlap = taken == kWindowBytes ? MemorySearch::kOverlap : 0;
      std::memmove(buffer_.data(), buffer_.data() + kept + count - overlap, overlap);
      kept = overlap;
      at += round_up(taken, kPage);
    }
    return true;
  }

  // Returns how much of the extent, from `at`, has been read: a region may reach past the window.
  uint64_t take_regions(std::string_view window, const Extent& extent, uint64_t at) {
    for (size_t page = 0; page < window.size(); page += kPage) {
      const uint64_t size =
          std::min(CoreImage::region_bytes(window.substr(page), extent.address + at + page), extent.size - at - page);
      if (size == 0) continue;
      recorded_ = true;
      std::string region(window.substr(page, size));
      const uint64_t rest = size - region.size();
      region += file_.read_string(extent.offset + at + window.size(), rest);
      image_.add_region(std::move(region));
      if (rest != 0) return window.size() + rest;
    }
    return window.size();
  }

  void add_ending(TraceBuilder& builder, std::vector<std::string> caveats, bool one_moment = false) const {
    if (cut_) caveats.emplace_back(kCut);
    builder.add_import("core", input_.path(), caveats, one_moment);
    if (process_.signal == 0) return;
    builder.note(0, [&](trace::Note& note) { note.mutable_exit()->set_signal(process_.signal); });
  }

  std::unique_ptr<TraceFile> import_recording(const CoreImage::Recovered& recovered) const {
    std::unique_ptr<TraceFile> trace = open_trace_bytes(input_.path(), recovered.trace);
    TraceBuilder ending(trace->process());
    if (!recovered.has_end) ending.add_missing_end(0);
    add_ending(ending, recovered.has_end ? std::vector<std::string>()
                                         : std::vector<std::string>{"The core lacks the job's very last events."});
    trace->append(std::move(ending).finish(input_.path()));
    return trace;
  }

  std::vector<BfcHeap> find_heaps() {
    if (search_.bins().empty()) return {};
    if (file_.reads_in_any_order()) return read_bfc_heaps(file_, extents_, search_.bins());
    ByteStream again(input_.path());
    DumpFile unpacked(again, DumpFile::Access::kAnyOrder);
    return read_bfc_heaps(unpacked, extents_, search_.bins());
  }

  std::unique_ptr<TraceFile> import_findings() {
    const std::vector<BfcHeap> heaps = find_heaps();
    const std::string messages = search_.messages();
    if (heaps.empty() && messages.empty()) {
      input_.fail(fmt::format(
          "the core {}holds no recording, no TensorFlow or JAX heap and no out-of-memory message. To record the job "
          "next time: whyoom run -- COMMAND",
          cut_ ? "is cut short, and what is left " : ""));
    }
    trace::Process process;
    process.set_pid(process_.pid);
    process.set_parent_pid(process_.parent_pid);
    if (!process_.program.empty()) process.add_command(process_.program);
    TraceBuilder builder(process);
    std::vector<std::string> caveats;
    for (const BfcHeap& heap : heaps) {
      add_bfc_heap(heap, process_.maps_jax && !process_.maps_tensorflow ? "jax" : "tensorflow", builder);
    }
    if (!heaps.empty()) {
      caveats.emplace_back(
          "The job was not recorded, so its pools are shown as they were when the core was written, without stacks or "
          "history. After a failure, the failed step's tensors may already have been freed.");
    }
    if (!messages.empty()) {
      caveats.emplace_back(
          "The out-of-memory message was found in memory. It may be left over from a failure that the job survived, "
          "and among several the latest cannot be told.");
    }
    add_ending(builder, std::move(caveats), true);
    return join_log_text(std::move(builder).finish(input_.path()), messages);
  }

  ByteStream& input_;
  DumpFile file_;
  const std::vector<Extent> extents_;
  std::vector<char> buffer_ = std::vector<char>(MemorySearch::kOverlap + kWindowBytes);
  ProcessNotes process_;
  CoreImage image_;
  MemorySearch search_;
  bool recorded_ = false;  // and so there is no need to search
  bool cut_ = false;
};

}  // namespace
}  // namespace core

bool is_core(std::string_view head) { return core_machine(head).value_or(EM_CUDA) != EM_CUDA; }

std::unique_ptr<TraceFile> import_core(ByteStream& input) { return core::Scan(input).import(); }

}  // namespace whyoom::importers
