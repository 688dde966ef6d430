#include "importers/logs/log.h"

#include <set>

#include "importers/logs/notes.h"
#include "importers/logs/reader.h"

namespace whyoom::importers {
namespace {

using namespace logs;

// Where the framework is installed, which tells its frames from those of a job that is installed too.
std::string framework_directory(const ProcessLog& log) {
  if (!log.failure) return {};
  for (const LoggedFrame& logged : log.failure->traceback.frames) {
    if (const std::string_view folder = framework_folder(logged.frame.file, log.framework); !folder.empty())
      return std::string(folder);
  }
  return {};
}

void add_chunks(TraceBuilder& builder, const std::vector<Chunk>& chunks, uint16_t heap) {
  const uint32_t site = builder.placeholder_site("blocks in the dump");
  for (auto region = chunks.begin(); region != chunks.end();) {
    const auto end = std::find_if(region + 1, chunks.end(), [](const Chunk& chunk) { return chunk.starts_region; });
    const uint64_t bytes = (end - 1)->address + (end - 1)->bytes - region->address;
    builder.add(Event{
        .kind = EventKind::SEGMENT_ALLOC, .heap = heap, .address = region->address, .requested = bytes, .size = bytes});
    for (; region != end; ++region) {
      if (!region->in_use) continue;
      builder.add(Event{.kind = EventKind::ALLOC,
                        .heap = heap,
                        .site = site,
                        .address = region->address,
                        .requested = region->bytes,
                        .size = region->bytes});
    }
  }
}

void add_harmless(TraceBuilder& builder, const ProcessLog& log) {
  std::set<int> devices;
  for (const HarmlessRefusal& harmless : log.harmless) {
    const int device = harmless.device.value_or(log.failure ? std::max(device_of(*log.failure), 0) : 0);
    const std::string framework = !harmless.by_pool ? "" : log.framework.empty() ? "tensorflow" : log.framework;
    const bool same_pool =
        log.failure && device == device_of(*log.failure) && harmless.by_pool && by_pool(*log.failure);
    trace::Refusal refusal;
    refusal.set_heap(same_pool ? add_heap(builder, *log.failure)
                               : builder.heap(device, device == kHost ? trace::PINNED : trace::DEVICE, framework));
    if (harmless.bytes != 0) refusal.set_requested(harmless.bytes);
    refusal.set_harmless(true);
    builder.note(0, [&](trace::Note& note) { *note.mutable_refusal() = refusal; });
    if (log.failure || !devices.insert(device).second) continue;
    Failure place;
    place.device = harmless.device;
    add_card(builder, place);
    add_statement(builder, place, 0);
  }
}

std::vector<std::string> caveats_of(const ProcessLog& log) {
  std::vector<std::string> caveats = log.caveats;
  if (!log.failure) {
    caveats.emplace_back("A log shows only what was printed: not how much memory the job used, nor how it ended.");
  } else {
    caveats.emplace_back(
        "A log shows one moment, often in rounded figures. It does not show which lines hold the memory, or how that "
        "grew.");
  }
  if (log.failure && log.failure->framework == "pytorch" && log.failure->request) {
    caveats.emplace_back(
        log.failure->request->bytes == kOverAnExabyte
            ? "PyTorch says only that the request was larger than this. Such a size is a corrupt number."
            : "PyTorch prints the size of the segment that it asked for, which may exceed the tensor's.");
  }
  return caveats;
}

}  // namespace

std::vector<ProcessLog> read_log(ByteStream& input) {
  std::vector<ProcessLog> logs =
      read_processes(input.path(), [&](char* buffer, size_t size) { return input.read(buffer, size); });
  for (ProcessLog& log : logs) {
    if (input.was_cut())
      log.caveats.emplace_back("The log's compressed data is cut short or damaged, so its end is missing.");
  }
  return logs;
}

std::unique_ptr<TraceFile> import_log(const ProcessLog& log) {
  trace::Process process;
  process.set_rank(log.writer.rank.value_or(0));
  process.set_pid(log.writer.pid);
  process.set_host(log.writer.host);
  // No clock is read from a log, but this puts its failures in order.
  if (log.failure) process.set_start_unix_us(log.failure->position);
  TraceBuilder builder(process);
  builder.add_import("log", log.path, caveats_of(log), true);
  if (!log.framework.empty()) {
    builder.note(0, [&](trace::Note& note) {
      note.mutable_framework()->set_name(log.framework);
      note.mutable_framework()->set_directory(framework_directory(log));
    });
  }
  for (const std::string& warning : log.warnings)
    builder.note(0, [&](trace::Note& note) { note.mutable_warning()->set_text(warning); });
  add_harmless(builder, log);
  if (log.ram_ran_out)
    builder.note(0, [](trace::Note& note) { note.mutable_teardown()->add_exception("MemoryError"); });
  if (log.failure) {
    const Failure& failure = *log.failure;
    const uint16_t heap = add_heap(builder, failure);
    add_card(builder, failure);
    add_chunks(builder, failure.dump.chunks, heap);
    add_statement(builder, failure, 0);
    add_refusal(builder, failure, heap, 0);
  }
  return std::move(builder).finish(log.path);
}

}  // namespace whyoom::importers
