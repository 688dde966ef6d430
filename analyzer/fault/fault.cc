#include "analyzer/fault/fault.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/fault/candidates.h"
#include "analyzer/symbols/function_name.h"
#include "analyzer/symbols/ownership.h"
#include "analyzer/units.h"

namespace whyoom {
namespace {

constexpr int64_t kSecond = 1'000'000;

std::optional<KernelFault::Triple> triple(const google::protobuf::RepeatedField<uint32_t>& field) {
  return field.size() == 3 ? std::optional(KernelFault::Triple{field[0], field[1], field[2]}) : std::nullopt;
}

std::vector<FaultPointer> pointers_of(const trace::KernelException& exception) {
  std::map<uint64_t, std::vector<std::string>> sources;
  for (int index = 0; index < std::min(exception.pointer_size(), exception.pointer_source_size()); ++index) {
    sources[exception.pointer(index)].push_back(exception.pointer_source(index));
  }
  std::vector<FaultPointer> pointers;
  pointers.reserve(sources.size());
  for (auto& [address, found] : sources) {
    std::ranges::sort(found);
    pointers.push_back({address, std::move(found)});
  }
  return pointers;
}

KernelFault describe(const trace::KernelException& exception) {
  KernelFault fault{.code = exception.code(),
                    .exception = exception.description(),
                    .kernel = short_function_name(exception.kernel().c_str()),
                    .symbol = exception.kernel(),
                    .device = exception.device(),
                    .device_name = exception.device_name(),
                    .pc = exception.pc(),
                    .pc_is_exact = exception.pc_is_exact(),
                    .grid_size = triple(exception.grid_size()),
                    .block_size = triple(exception.block_size()),
                    .block_index = triple(exception.block_index()),
                    .thread_index = triple(exception.thread_index()),
                    .warps = exception.warps(),
                    .pointers = pointers_of(exception)};
  const trace::NamedStack& stack = exception.stack();
  for (int index = 0; index < std::min({stack.function_size(), stack.file_size(), stack.line_size()}); ++index) {
    Frame frame{short_function_name(stack.function(index).c_str()), stack.file(index), stack.line(index),
                kUnknownModule};
    frame.users = frame.line != 0 && !is_system_source(frame.file);
    if (frame.users && !fault.line) fault.line = frame;
    fault.frames.push_back(std::move(frame));
  }
  return fault;
}

// A core names no process, so only its time can show that the trace is of another run.
std::optional<int64_t> place_in_trace(const trace::KernelException& exception, const History& history,
                                      std::vector<std::string>& notes) {
  constexpr int64_t kLongestSilence = 3600 * kSecond;
  const uint64_t start = history.catalog->process.start_unix_us();
  if (exception.unix_seconds() == 0 || start == 0) return std::nullopt;
  const auto second = static_cast<int64_t>(exception.unix_seconds() * kSecond - start);
  if (second > -kSecond && second - kLongestSilence < static_cast<int64_t>(history.last_time)) return second;
  notes.push_back(
      fmt::format("The GPU core was written {} {}. If they are of different runs, the candidates mean nothing.",
                  format_duration(second < 0 ? -static_cast<uint64_t>(second) : second - history.last_time),
                  second < 0 ? "before the trace starts" : "after the trace ends"));
  return std::nullopt;
}

}  // namespace

void examine_fault(const Scene& scene, Report& report) {
  const History& history = scene.history;
  const auto found =
      std::ranges::find_if(history.notes, [](const NoteAt& kept) { return kept.note.has_kernel_exception(); });
  if (found == history.notes.end()) return;
  const trace::KernelException& exception = found->note.kernel_exception();
  KernelFault fault = describe(exception);
  if (history.events != 0 || !history.checkpoints.empty()) {
    fault.candidates =
        find_fault_candidates(history, scene.stacks, fault.pointers, place_in_trace(exception, history, report.notes));
  }
  if (!report.failure && fault.code != 0) {
    report.verdict = {.cause = Cause::kNone, .summary = "A kernel's exception stopped the job, not a lack of memory."};
  } else if (!report.failure && !fault.candidates) {
    report.verdict = {.summary = "A GPU core does not show whether a request failed."};
  }
  report.fault = std::make_shared<KernelFault>(std::move(fault));
}

}  // namespace whyoom
