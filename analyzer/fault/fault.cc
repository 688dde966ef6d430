#include "analyzer/fault/fault.h"

#include <algorithm>

#include "analyzer/symbols/function_name.h"
#include "analyzer/symbols/packages.h"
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
    frame.users = frame.line != 0 && !is_foreign_file(frame.file);
    if (frame.users && !fault.line) fault.line = frame;
    fault.frames.push_back(std::move(frame));
  }
  return fault;
}

// A core names no process, so only its time can show that the trace is of another run.
std::optional<int64_t> place_in_trace(const trace::KernelException& exception, const TraceStore& store,
                                      std::vector<Message>& notes) {
  constexpr int64_t kLongestSilence = 3600 * kSecond;
  const uint64_t start = store.catalog.process.start_unix_us();
  if (exception.unix_seconds() == 0 || start == 0) return std::nullopt;
  const auto second = static_cast<int64_t>(exception.unix_seconds() * kSecond - start);
  if (second > -kSecond && second - kLongestSilence < static_cast<int64_t>(store.last_time)) return second;
  notes.emplace_back("note.core_time", second < 0 ? -static_cast<uint64_t>(second) : second - store.last_time,
                     second < 0);
  return std::nullopt;
}

}  // namespace

std::shared_ptr<const KernelFault> examine_fault(const TraceStore& store, std::vector<Message>& notes) {
  const auto found =
      std::ranges::find_if(store.notes, [](const NoteAt& kept) { return kept.note.has_kernel_exception(); });
  if (found == store.notes.end()) return nullptr;
  const trace::KernelException& exception = found->note.kernel_exception();
  auto fault = std::make_shared<KernelFault>(describe(exception));
  if (store.events != 0 || !store.checkpoints.empty())
    fault->candidates = find_fault_candidates(store, fault->pointers, place_in_trace(exception, store, notes));
  return fault;
}

}  // namespace whyoom
