#include "viewer/text/fault.h"

#include <fmt/ranges.h>

#include "analyzer/fault/fault.h"
#include "viewer/json/values.h"
#include "viewer/text/holders.h"
#include "viewer/wording/wording.h"

namespace whyoom {
namespace {

constexpr size_t kMostShown = 6;
constexpr size_t kMostCallers = 3;

std::string describe(const KernelFault::Triple& triple) { return fmt::format("({})", fmt::join(triple, ", ")); }

std::string describe(const FaultPointer& pointer) {
  return fmt::format("{:#x} ({})", pointer.address, fmt::join(first(pointer.sources, kMostCallers), "; "));
}

std::string headline(const KernelFault& fault) {
  const std::string gpu =
      fmt::format("GPU {}{}", fault.device, fault.device_name.empty() ? "" : " (" + fault.device_name + ")");
  if (fault.code == 0) {
    return fmt::format("The core of {} holds no exception.{}", gpu,
                       fault.kernel.empty() ? "" : " Kernel " + fault.kernel + " was running.");
  }
  return fmt::format(
      "{} on {} in {}{}.", fault.exception, gpu,
      !fault.kernel.empty()  ? "kernel " + fault.kernel
      : fault.frames.empty() ? "a kernel that the core does not name"
                             : fault.frames.back().function,
      !fault.line ? "" : (fault.pc_is_exact ? ", at " : ", at or shortly before ") + location_of(*fault.line));
}

void print_place(Page& page, const KernelFault& fault) {
  if (fault.frames.size() > 1) {
    for (const Frame& frame : first(fault.frames, kMostShown)) {
      page.line("  {}  {}", frame.function, frame.line != 0 ? location_of(frame) : "");
    }
  }
  std::vector<std::string> sentences;
  if (fault.thread_index && fault.block_index) {
    sentences.push_back(fmt::format("Thread {} of block {} faulted{}.", describe(*fault.thread_index),
                                    describe(*fault.block_index),
                                    fault.warps > 1 ? fmt::format(", in one of {} warps that did", fault.warps) : ""));
  }
  if (fault.grid_size && fault.block_size) {
    sentences.push_back(
        fmt::format("The grid is {} blocks of {} threads.", describe(*fault.grid_size), describe(*fault.block_size)));
  }
  if (!fault.frames.empty() && fault.frames.front().line == 0) {
    sentences.emplace_back("Build the kernel with -lineinfo to get its source line.");
  }
  if (!sentences.empty()) page.prose({fmt::format("{}", fmt::join(sentences, " "))});
}

void print_stack(Page& page, std::string_view verb, std::optional<uint64_t> time, const Attribution& where) {
  const std::vector<Frame> lines = own_lines(where);
  std::string text = fmt::format("    {:<9} {}", verb, time ? "after " + format_duration(*time) : "at an unknown time");
  if (!lines.empty()) text += " by " + location_of(lines.front());
  page.row({{text}, {lines.empty() || lines[0].source.empty() ? "" : "  " + lines[0].source, Ink::kAccent}});
  for (size_t index = 1; index < std::min(lines.size(), kMostCallers + 1); ++index) {
    page.row({{fmt::format("    {:<9} via {}", "", location_of(lines[index])), Ink::kDim}});
  }
}

void print_candidate(Page& page, const FaultCandidate& block) {
  const std::string work = describe_work(block.shape, block.allocated.op, "", "");
  page.row({{block.freed ? "  freed" : "  live", block.freed ? Ink::kAlarm : Ink::kBold},
            {fmt::format(" {} of {} at {:#x}{}", block.framework.empty() ? "driver block" : "tensor",
                         format_bytes(block.bytes), block.address, work.empty() ? "" : ", " + work)}});
  const FaultPointer& pointer = block.pointers.front();
  page.line("    {:<9} {} at offset {}{}", "holds", describe(pointer), pointer.address - block.address,
            block.pointers.size() > 1 ? fmt::format(", and {} more", block.pointers.size() - 1) : "");
  print_stack(page, "allocated", block.allocated_time, block.allocated);
  if (block.freed) print_stack(page, "freed", block.freed_time, block.freed_by);
  if (block.order_uncertain) page.row({{"    The core's time does not prove that the free came first.", Ink::kDim}});
}

// Parameters come first, and a register's values in the lanes of a warp share a line.
std::vector<std::string> describe_pointers(const std::vector<FaultPointer>& pointers) {
  std::map<std::vector<std::string>, std::vector<FaultPointer>> by_source;
  for (const FaultPointer& pointer : pointers) by_source[pointer.sources].push_back(pointer);
  std::vector<std::string> lines;
  lines.reserve(by_source.size());
  for (const auto& [sources, group] : by_source) {
    const std::string from = group.size() > 1 ? fmt::format("{:#x} to ", group.front().address) : "";
    lines.push_back(from + describe(group.back()));
  }
  return lines;
}

void print_pointers(Page& page, const KernelFault& fault) {
  if (fault.candidates && !fault.candidates->empty()) {
    page.heading("Candidates: blocks that the kernel's pointers fall in");
    for (const FaultCandidate& block : first(*fault.candidates, kMostShown)) print_candidate(page, block);
    if (fault.candidates->size() > kMostShown)
      page.line("  and {} more in --json", fault.candidates->size() - kMostShown);
  } else if (!fault.pointers.empty()) {
    page.heading(fault.candidates ? "Candidate pointers, none of them in a recorded block" : "Candidate pointers");
    const std::vector<std::string> lines = describe_pointers(fault.pointers);
    for (const std::string& line : first(lines, kMostShown)) page.line("  {}", line);
    if (lines.size() > kMostShown) page.line("  and more in --json");
  }
}

Json pointers_json(const std::vector<FaultPointer>& pointers) {
  Json array = Json::array();
  for (const auto& [address, sources] : pointers) array.push_back({{"address", address}, {"sources", sources}});
  return array;
}

Json stack_json(std::optional<uint64_t> time, const Attribution& where) {
  return {{"time", time ? Json(seconds(*time)) : Json()},
          {"frames", to_json(where.frames)},
          {"stack", to_json(where.stack)}};
}

Json candidate_json(const FaultCandidate& block) {
  Json json{{"state", block.freed ? "freed" : "live"},
            {"address", block.address},
            {"bytes", block.bytes},
            {"framework", to_json(block.framework)},
            {"pointers", pointers_json(block.pointers)},
            {"allocated", stack_json(block.allocated_time, block.allocated)},
            {"freed", block.freed ? stack_json(block.freed_time, block.freed_by) : Json()},
            {"order_uncertain", block.order_uncertain}};
  add_shape(json, block.shape);
  return json;
}

}  // namespace

void print_fault(Page& page, const Report& report) {
  if (!report.fault) return;
  page.prose({headline(*report.fault), report.fault->code != 0 ? Ink::kAlarm : Ink::kBold});
  print_place(page, *report.fault);
  print_pointers(page, *report.fault);
  page.gap();
}

void add_fault(Json& json, const Report& report) {
  Json& out = json["fault"];
  if (!report.fault) return;
  const KernelFault& fault = *report.fault;
  const auto triple = [](const std::optional<KernelFault::Triple>& value) { return value ? Json(*value) : Json(); };
  out = {{"exception", to_json(fault.exception)},
         {"code", fault.code},
         {"kernel", to_json(fault.kernel)},
         {"symbol", to_json(fault.symbol)},
         {"file", fault.line ? Json(fault.line->file) : Json()},
         {"line", fault.line ? Json(fault.line->line) : Json()},
         {"frames", to_json(fault.frames)},
         {"pc", fault.pc != 0 ? Json(fault.pc) : Json()},
         {"pc_is_exact", fault.pc_is_exact},
         {"device", fault.device},
         {"device_name", to_json(fault.device_name)},
         {"grid_size", triple(fault.grid_size)},
         {"block_size", triple(fault.block_size)},
         {"block_index", triple(fault.block_index)},
         {"thread_index", triple(fault.thread_index)},
         {"warps", fault.warps},
         {"pointers", pointers_json(fault.pointers)},
         {"candidates", fault.candidates ? Json::array() : Json()}};
  if (!fault.candidates) return;
  for (const FaultCandidate& block : *fault.candidates) out["candidates"].push_back(candidate_json(block));
}

}  // namespace whyoom
