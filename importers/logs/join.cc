#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "importers/logs/log.h"
#include "importers/logs/notes.h"
#include "importers/logs/reader.h"

namespace whyoom::importers {
namespace {

using namespace logs;
using trace::Note;

// What a log must be fitted to.
struct Base {
  struct Refused {
    uint64_t requested;
    uint64_t growth;
    std::optional<uint64_t> free;
  };

  explicit Base(const TraceFile& file) {
    TraceChunk chunk;
    for (size_t index = 0; index < file.chunk_count(); ++index) {
      file.read_chunk(index, chunk);
      for (const Note& note : chunk.notes()) add(note);
      chunk.events().for_each([&](const Event& event) {
        last_time = std::max(last_time, event.time);
        return true;
      });
    }
  }

  void add(const Note& note) {
    const auto id_of = [](const Note& defined) {
      return std::max({defined.heap().id(), defined.tensor().id(), defined.named_stack().id(), defined.label().id(),
                       defined.site().id()});
    };
    last_time = std::max(last_time, note.time());
    if (id_of(note) > id_of(last_definitions[note.body_case()])) last_definitions[note.body_case()] = note;
    if (note.has_heap()) heaps[note.heap().id()] = note.heap();
    if (note.has_device()) cards[note.device().ordinal()] = note.device();
    if (note.has_sample()) last_free[note.sample().device()] = note.sample().free_bytes();
    has_ending |= note.has_teardown() || note.has_exit();
    const trace::Refusal& refusal = note.refusal();
    if (!note.has_refusal() || refusal.inside_pool() || refusal.harmless()) return;
    const int device = heaps[refusal.heap()].device();
    const auto free = last_free.find(device);
    last_refusals[device] = {refusal.requested(), refusal.growth(),
                             free != last_free.end() ? std::optional(free->second) : std::nullopt};
    sizes_refused[device].insert({refusal.requested(), refusal.growth()});
  }

  // 0 if no refusal is the log's failure; more if the last one is, and more again if the card's free memory agrees too.
  int likeness(const Failure& failure, int device) const {
    const auto agrees = [&](uint64_t bytes) { return !failure.request || failure.request->agrees_with({bytes, 512}); };
    const auto last = last_refusals.find(device);
    if (last == last_refusals.end() || (failure.device && *failure.device != device)) return 0;
    if (!agrees(last->second.requested) && !agrees(last->second.growth))
      return std::ranges::any_of(sizes_refused.at(device), agrees) ? 1 : 0;
    const Size free{failure.stated.free_bytes(), failure.stated.free_bytes() / 100 + (1 << 20)};
    return 2 + (last->second.free && free.agrees_with({*last->second.free, 0}));
  }

  std::map<Note::BodyCase, Note> last_definitions;
  std::map<uint32_t, trace::Heap> heaps;
  std::map<int, trace::Device> cards;
  std::map<int, uint64_t> last_free;
  std::map<int, Refused> last_refusals;
  std::map<int, std::set<uint64_t>> sizes_refused;
  uint64_t last_time = 0;
  bool has_ending = false;
};

struct Fit {
  const ProcessLog* log = nullptr;
  int likeness = 0;
  int device = 0;
};

Fit best_fit(const Base& base, const trace::Process& process, std::span<const ProcessLog> logs, bool alone) {
  const bool rank_is_known = !process.recorder_version().empty() || !alone;
  Fit best;
  for (const ProcessLog& log : logs) {
    if (!log.failure || (rank_is_known && log.writer.rank.value_or(process.rank()) != process.rank())) continue;
    // With nothing to compare, only a rank or the user can say that the two belong together.
    if (best.log == nullptr && (alone || log.writer.rank))
      best = {&log, 0, log.failure->device.value_or(base.cards.empty() ? 0 : base.cards.begin()->first)};
    for (const auto& [device, refused] : base.last_refusals) {
      const int likeness = base.likeness(*log.failure, device);
      if (likeness > best.likeness) best = {&log, likeness, device};
    }
  }
  return best;
}

uint16_t heap_for(TraceBuilder& builder, const Base& base, const Failure& failure) {
  for (const auto& [id, heap] : base.heaps) {
    const bool is_its_pool =
        by_pool(failure) && heap.device() == device_of(failure) && !heap.framework().empty() &&
        (heap.framework() == failure.framework || (failure.by_bfc && heap.name().ends_with("_bfc")));
    if (is_its_pool && id <= UINT16_MAX) return static_cast<uint16_t>(id);
  }
  return add_heap(builder, failure);
}

// Returns what the report should say of the log.
std::string add_failure(TraceBuilder& builder, const Base& base, const Fit& fit, bool is_recording) {
  Failure failure = *fit.log->failure;
  failure.device = fit.device;
  const auto card = base.cards.find(fit.device);
  add_card(builder, failure, card != base.cards.end() ? card->second : trace::Device());
  const bool has_it = fit.likeness != 0;
  failure.stated.set_other_moment(!has_it);
  // A recording's own samples are exact.
  if (!has_it || !is_recording) add_statement(builder, failure, base.last_time);
  if (!has_it) {
    for (const auto& [kind, definition] : base.last_definitions) {
      if (definition.body_case() != Note::BODY_NOT_SET) builder.add(definition);
    }
    add_refusal(builder, failure, heap_for(builder, base, failure), base.last_time);
    return "The failure is known only from its message. The blocks shown are from another moment.";
  }
  if (!base.has_ending && !failure.traceback.frames.empty())
    builder.note(base.last_time, [](Note& note) { note.mutable_teardown()->add_exception("OutOfMemoryError"); });
  return is_recording ? "The log shows the same failure as the trace."
                      : "The card's size and other processes come from the log.";
}

}  // namespace

std::unique_ptr<TraceFile> join_log(std::unique_ptr<TraceFile> file, const trace::Process& process,
                                    std::span<const ProcessLog> logs, bool alone) {
  const Base base(*file);
  const Fit fit = best_fit(base, process, logs, alone);
  const std::filesystem::path log_path = fit.log != nullptr ? fit.log->path : "";
  const bool in_memory = fit.log != nullptr && log_path.empty();
  const bool contradicts =
      fit.log != nullptr && fit.likeness == 0 && by_pool(*fit.log->failure) && !base.last_refusals.empty();
  if (contradicts && alone && !in_memory) {
    throw InputError(fmt::format("{} and {} are not of one run: no refused request is in both", file->path().string(),
                                 log_path.string()));
  }
  TraceBuilder builder(process);
  std::vector<std::string> caveats;
  if (fit.log != nullptr && !contradicts) {
    caveats.push_back(add_failure(builder, base, fit, !process.recorder_version().empty()));
  } else if (!in_memory) {
    caveats.emplace_back("The log shows no failure of this process.");
  }
  builder.add_import("log", log_path, caveats, true);
  file->append(std::move(builder).finish(log_path));
  return file;
}

std::unique_ptr<TraceFile> join_log_text(std::unique_ptr<TraceFile> base, std::string_view text) {
  // A program holds the words of its messages whether or not it has failed, so only a size is evidence.
  std::vector<ProcessLog> logs = read_processes({}, [&](char* buffer, size_t size) {
    const size_t count = text.copy(buffer, size);
    text.remove_prefix(count);
    return count;
  });
  std::erase_if(logs, [](const ProcessLog& log) { return !log.failure || !log.failure->request; });
  if (logs.empty()) return base;
  trace::Process process = base->process();
  process.clear_journal_path();
  process.clear_journal_key();
  return join_log(std::move(base), process, logs, true);
}

}  // namespace whyoom::importers
