// The layout of a GPU core, as NVIDIA's cudacoredump.h documents it: an ELF file whose sections are tables. Each
// belongs to one row of a parent table. Rows grow with the driver, so only their first fields are given here.
#pragma once

#include <array>
#include <cstring>
#include <functional>
#include <map>

#include "importers/core/dump_file.h"

namespace whyoom::importers::gpu_core {

enum class Type : uint32_t {
  kStrings = 3,
  kRegisters = 0x80000005,
  kRelocatedImage = 0x80000007,
  kBacktrace = 0x80000008,
  kDevices = 0x80000009,
  kMultiprocessors = 0x8000000b,
  kGrids = 0x8000000c,
  kBlocks = 0x8000000d,
  kWarps = 0x8000000e,
  kLanes = 0x8000000f,
  kParameters = 0x80000012,
  kUniformRegisters = 0x80000013,
  kMetadata = 0x80000016,
};

using Triple = std::array<uint32_t, 3>;

struct DeviceRow {
  uint64_t name, chip, architecture;  // offsets into the strings
  uint32_t ordinal;
};

struct GridRow {
  uint64_t id, context, function, entry, module, parent, parameters_offset;
  uint32_t kernel_type, origin, status, registers;
  Triple grid_size, block_size;
};

struct MultiprocessorRow {
  uint32_t id, padding, exception, has_error_pc;
  uint64_t error_pc;
};

struct BlockRow {
  uint64_t grid;
  Triple index;
};

struct WarpRow {
  uint64_t error_pc;
  uint32_t id, valid_lanes, active_lanes, at_breakpoint, has_error_pc;
};

struct LaneRow {
  uint64_t pc, offset_in_function;
  uint32_t id;
  Triple thread;
  uint32_t exception;
};

struct BacktraceRow {
  uint64_t offset_in_function, return_address;
  uint32_t level;
};

struct MetadataRow {
  uint64_t generator;
  uint32_t versions[4], flags, unix_seconds;
};

struct Section {
  Type type;
  uint32_t index;
  uint32_t parent;
  uint32_t parent_row;
  uint64_t offset;
  uint64_t size;
  uint64_t row_bytes;
};

class Tables {
 public:
  explicit Tables(ByteStream& input);

  // Sections that belong to a single lane are most of a core, and are not kept: `of_lanes` reads them again.
  const std::vector<Section>& all(Type type) { return sections_[type]; }
  std::vector<Section> of_lanes(const Section& lanes);
  const Section* parent(const Section* child, Type type);
  const Section* child(const Section& parent, uint32_t row, Type type);

  std::string bytes(const Section& section, size_t most) {
    return file_.read_string(section.offset, std::min(section.size, most));
  }
  std::string text(uint64_t offset);

  // Fields that an older driver does not write are 0.
  template <class Row>
  std::vector<Row> rows(const Section& table) {
    const uint64_t step = table.row_bytes != 0 ? table.row_bytes : table.size;
    const std::string all = bytes(table, kMostTableBytes);
    std::vector<Row> rows(step >= sizeof(uint32_t) ? all.size() / step : 0);
    for (size_t row = 0; row < rows.size(); ++row)
      std::memcpy(&rows[row], &all[row * step], std::min(step, sizeof(Row)));
    return rows;
  }
  // The row of `table` that `child` belongs to.
  template <class Row>
  std::optional<Row> row_above(const Section* table, const Section* child) {
    if (table == nullptr) return std::nullopt;
    const std::vector<Row> all = rows<Row>(*table);
    return child->parent_row < all.size() ? std::optional(all[child->parent_row]) : std::nullopt;
  }

 private:
  static constexpr size_t kMostTableBytes = 1 << 18;

  void for_each_section(const std::function<void(const Section&)>& visit);

  ByteStream& input_;
  DumpFile file_;
  uint64_t headers_ = 0;
  uint64_t section_count_ = 0;
  uint32_t names_section_ = 0;
  std::map<Type, std::vector<Section>> sections_;
};

}  // namespace whyoom::importers::gpu_core
