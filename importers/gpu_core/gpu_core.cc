#include "importers/gpu_core/gpu_core.h"

#include <elf.h>
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "importers/core/elf_core.h"
#include "importers/gpu_core/cubin.h"
#include "importers/gpu_core/tables.h"

namespace whyoom::importers {
namespace gpu_core {
namespace {

constexpr size_t kMostImageBytes = size_t{1} << 30;
constexpr size_t kMostParameterBytes = 32 << 10;
constexpr size_t kMostRegisterBytes = 1 << 10;
constexpr size_t kMostCallers = 64;

// By CUDBGException_t.
std::string describe_exception(uint32_t code) {
  static const std::map<uint32_t, const char*> names{
      {1, "Lane Illegal Address"},
      {2, "Lane User Stack Overflow"},
      {3, "Device Hardware Stack Overflow"},
      {4, "Warp Illegal Instruction"},
      {5, "Warp Out-of-range Address"},
      {6, "Warp Misaligned Address"},
      {7, "Warp Invalid Address Space"},
      {8, "Warp Invalid PC"},
      {9, "Warp Hardware Stack Overflow"},
      {10, "Device Illegal Address"},
      {11, "Lane Misaligned Address"},
      {12, "Warp Assert"},
      {14, "Warp Illegal Address"},
      {17, "Cluster Out-of-range Address"},
      {18, "Cluster Block Not Present"},
      {19, "Warp Stack Canary"},
      {20, "Warp Tensor Memory Access Check"},
      {21, "Warp Tensor Memory Leak"},
      {22, "Warp Call Requires Newer Driver"},
      {23, "Warp Misaligned PC"},
      {24, "Warp PC Overflow"},
      {25, "Warp Misaligned Register"},
      {26, "Warp Illegal Instruction Encoding"},
      {27, "Warp Illegal Instruction Parameter"},
      {28, "Warp Out-of-range Register"},
      {29, "Warp Invalid Constant Address"},
      {30, "Warp MMU Fault"},
      {31, "Warp Arrive"},
      {32, "Cluster Poison"},
      {33, "Warp API Stack Error"},
      {34, "Warp Block Not Present"},
      {35, "Warp User Stack Overflow"},
  };
  const auto name = names.find(code);
  return name != names.end() ? name->second : code == 0 ? "" : fmt::format("Exception {}", code);
}

void set(google::protobuf::RepeatedField<uint32_t>* field, const Triple& triple) {
  field->Add(triple.begin(), triple.end());
}

class Examiner {
 public:
  explicit Examiner(ByteStream& input) : tables_(input) {
    if (tables_.all(Type::kDevices).empty()) input.fail("the GPU core describes no device");
  }

  trace::KernelException run() && {
    if (const Section* lanes = find_faulting_warp()) {
      examine_warp(*lanes);
    } else {
      examine_multiprocessors();
    }
    name_code();
    if (grid_) examine_grid();
    result_.set_description(describe_exception(result_.code()));
    for (const Section& metadata : tables_.all(Type::kMetadata)) {
      for (const MetadataRow& row : tables_.rows<MetadataRow>(metadata)) result_.set_unix_seconds(row.unix_seconds);
    }
    return std::move(result_);
  }

 private:
  struct Grid {
    GridRow row;
    const Section* table;
    uint32_t index;
  };

  std::optional<WarpRow> warp_of(const Section& lanes) {
    return tables_.row_above<WarpRow>(tables_.parent(&lanes, Type::kWarps), &lanes);
  }

  // Best is a warp that knows the very instruction.
  const Section* find_faulting_warp() {
    const Section* best = nullptr;
    bool exact = false;
    for (const Section& lanes : tables_.all(Type::kLanes)) {
      if (!std::ranges::any_of(tables_.rows<LaneRow>(lanes), &LaneRow::exception)) continue;
      result_.set_warps(result_.warps() + 1);
      if (exact) continue;
      exact = warp_of(lanes).value_or(WarpRow{}).has_error_pc != 0;
      if (exact || best == nullptr) best = &lanes;
    }
    return best;
  }

  void examine_warp(const Section& lanes) {
    const std::vector<LaneRow> rows = tables_.rows<LaneRow>(lanes);
    const auto lane = std::ranges::find_if(rows, &LaneRow::exception);
    const WarpRow warp = warp_of(lanes).value_or(WarpRow{});
    result_.set_code(lane->exception);
    result_.set_pc_is_exact(warp.has_error_pc != 0);
    result_.set_pc(warp.has_error_pc != 0 ? warp.error_pc : lane->pc);
    set(result_.mutable_thread_index(), lane->thread);

    for (const Section& section : tables_.of_lanes(lanes)) {
      if (section.parent_row >= rows.size() || rows[section.parent_row].exception == 0) continue;
      if (section.type == Type::kRegisters) add_registers(section, "R");
      if (section.type == Type::kBacktrace && section.parent_row == lane - rows.begin()) read_callers(section);
    }
    const Section* warps = tables_.parent(&lanes, Type::kWarps);
    if (warps == nullptr) return;
    if (const Section* uniform = tables_.child(*warps, lanes.parent_row, Type::kUniformRegisters)) {
      add_registers(*uniform, "UR");
    }
    const Section* blocks = tables_.parent(warps, Type::kBlocks);
    const std::optional<BlockRow> block = tables_.row_above<BlockRow>(blocks, warps);
    const Section* multiprocessors = tables_.parent(blocks, Type::kMultiprocessors);
    if (!block || multiprocessors == nullptr) return;
    set(result_.mutable_block_index(), block->index);
    examine_device(*multiprocessors);
    std::erase_if(grids_, [&](const Grid& grid) { return grid.row.id != block->grid; });
  }

  // The faulting warps may all have ended before the GPU stopped.
  void examine_multiprocessors() {
    const std::vector<Section>& tables = tables_.all(Type::kMultiprocessors);
    for (const Section& table : tables) {
      for (const MultiprocessorRow& row : tables_.rows<MultiprocessorRow>(table)) {
        if (row.exception == 0) continue;
        result_.set_code(row.exception);
        result_.set_pc_is_exact(row.has_error_pc != 0);
        result_.set_pc(row.has_error_pc != 0 ? row.error_pc : 0);
        return examine_device(table);
      }
    }
    if (!tables.empty()) examine_device(tables.front());
  }

  void examine_device(const Section& multiprocessors) {
    const Section* devices = tables_.parent(&multiprocessors, Type::kDevices);
    const std::optional<DeviceRow> device = tables_.row_above<DeviceRow>(devices, &multiprocessors);
    if (!device) return;
    result_.set_device(static_cast<int32_t>(device->ordinal));
    result_.set_device_name(tables_.text(device->name));
    if (const Section* table = tables_.child(*devices, multiprocessors.parent_row, Type::kGrids)) {
      for (const GridRow& row : tables_.rows<GridRow>(*table)) {
        grids_.push_back({row, table, static_cast<uint32_t>(grids_.size())});
      }
    }
  }

  void read_callers(const Section& backtrace) {
    std::vector<BacktraceRow> rows = tables_.rows<BacktraceRow>(backtrace);
    std::ranges::stable_sort(rows, {}, &BacktraceRow::level);
    for (const BacktraceRow& row : rows) {
      // A return address lies after its call.
      if (callers_.size() < kMostCallers) callers_.push_back(row.return_address - 1);
    }
  }

  void name_code() {
    constexpr size_t kMostGrids = 128;
    grids_.resize(std::min(grids_.size(), kMostGrids));
    if (result_.pc() != 0) callers_.insert(callers_.begin(), result_.pc());
    CodeNames names;
    for (const uint64_t address : callers_) names[address];
    for (const Grid& grid : grids_) names[grid.row.entry];
    uint64_t read_up_to = 0;
    for (const Section& image : tables_.all(Type::kRelocatedImage)) {
      if (std::ranges::none_of(names, [](const auto& name) { return name.second.empty(); })) break;
      if (image.size > kMostImageBytes || image.offset < read_up_to) continue;
      read_up_to = image.offset + image.size;
      name_addresses(tables_.bytes(image, kMostImageBytes), names);
    }
    const auto function_at = [&](uint64_t address) {
      return names[address].empty() ? std::string() : names[address].back().function;
    };

    trace::NamedStack& stack = *result_.mutable_stack();
    for (const uint64_t address : callers_) {
      for (const NamedFrame& frame : names[address]) add_frame(stack, frame);
    }
    // With no warp to name it, the grid is the one whose kernel holds the instruction.
    if (result_.block_index().empty() && result_.pc() != 0) {
      const std::string function = function_at(result_.pc());
      std::erase_if(grids_, [&](const Grid& grid) { return function_at(grid.row.entry) != function; });
    }
    if (grids_.size() != 1) return;
    grid_ = grids_.front();
    result_.set_kernel(function_at(grid_->row.entry));
  }

  void examine_grid() {
    set(result_.mutable_grid_size(), grid_->row.grid_size);
    set(result_.mutable_block_size(), grid_->row.block_size);
    if (const Section* parameters = tables_.child(*grid_->table, grid_->index, Type::kParameters)) {
      add_pointers(tables_.bytes(*parameters, kMostParameterBytes),
                   [](size_t offset) { return fmt::format("kernel parameter at byte {}", offset); });
    }
  }

  void add_registers(const Section& section, std::string_view prefix) {
    add_pointers(tables_.bytes(section, kMostRegisterBytes), [&](size_t offset) {
      return fmt::format("registers {0}{1}:{0}{2}", prefix, offset / 4, offset / 4 + 1);
    });
  }

  template <class Source>
  void add_pointers(std::string_view bytes, const Source& source_at) {
    constexpr uint64_t kLowest = uint64_t{1} << 33;
    constexpr uint64_t kHighest = uint64_t{1} << 49;
    for (size_t offset = 0; offset + sizeof(uint64_t) <= bytes.size(); offset += sizeof(uint64_t)) {
      uint64_t value = 0;
      std::memcpy(&value, &bytes[offset], sizeof value);
      const bool small_integers = (value & 0xffffffff) == 0 && value >> 32 < 1024;  // a zero, then a thread's index
      if (value < kLowest || value >= kHighest || small_integers || !pointers_.emplace(value, source_at(offset)).second)
        continue;
      result_.add_pointer(value);
      result_.add_pointer_source(source_at(offset));
    }
  }

  Tables tables_;
  trace::KernelException result_;
  std::vector<Grid> grids_;  // those that may be the faulting one
  std::optional<Grid> grid_;
  std::vector<uint64_t> callers_;
  std::set<std::pair<uint64_t, std::string>> pointers_;
};

}  // namespace
}  // namespace gpu_core

bool is_gpu_core(std::string_view head) { return core_machine(head) == EM_CUDA; }

std::unique_ptr<TraceFile> import_gpu_core(ByteStream& input, const trace::Process& process) {
  const trace::KernelException exception = gpu_core::Examiner(input).run();
  TraceBuilder builder(process);
  builder.note(0, [&](trace::Note& note) { *note.mutable_kernel_exception() = exception; });
  // It shows one moment, but a recording has no Import of its own to say that it shows more.
  builder.add_import("GPU core", input.path(),
                     {"A GPU core does not hold the address that faulted, so its pointers are only candidates."},
                     process.recorder_version().empty());
  return std::move(builder).finish(input.path());
}

}  // namespace whyoom::importers
