#include "importers/gpu_core/tables.h"

#include <elf.h>

#include <algorithm>

namespace whyoom::importers::gpu_core {
namespace {

// A full H100 has about 800,000, of which 30,000 are kept.
constexpr uint64_t kMostSections = 1 << 26;
constexpr size_t kMostKept = 1 << 21;
constexpr char kCut[] = "the GPU core is cut short, and its table of contents was at the end";

bool is_kept(Type type) {
  using enum Type;
  constexpr Type kKept[] = {kStrings, kRelocatedImage, kDevices,    kMultiprocessors,  kGrids,   kBlocks,
                            kWarps,   kLanes,          kParameters, kUniformRegisters, kMetadata};
  return std::ranges::count(kKept, type) != 0;
}

}  // namespace

Tables::Tables(ByteStream& input) : input_(input), file_(input, DumpFile::Access::kAnyOrder) {
  const auto header = file_.read<Elf64_Ehdr>(0);
  const auto first = header && header->e_shoff != 0 ? file_.read<Elf64_Shdr>(header->e_shoff) : std::nullopt;
  if (!first) input.fail(kCut);
  if (header->e_shentsize != sizeof(Elf64_Shdr)) input.fail("the GPU core's header is damaged");
  headers_ = header->e_shoff;
  // Numbers that do not fit the header are in the first section's.
  section_count_ = header->e_shnum != 0 ? header->e_shnum : first->sh_size;
  names_section_ = header->e_shstrndx != SHN_XINDEX ? header->e_shstrndx : first->sh_link;
  if (section_count_ > kMostSections) input.fail("the GPU core has more than 67,108,864 sections, which is the limit");
  size_t kept = 0;
  for_each_section([&](const Section& section) {
    if (!is_kept(section.type)) return;
    if (++kept > kMostKept) input.fail("the GPU core has more than 2,097,152 tables, which is the limit");
    sections_[section.type].push_back(section);
  });
}

void Tables::for_each_section(const std::function<void(const Section&)>& visit) {
  std::vector<Elf64_Shdr> batch;
  for (uint32_t index = 0; index < section_count_;) {
    batch.resize(std::min<uint64_t>(section_count_ - index, 4096));
    const size_t size = batch.size() * sizeof(Elf64_Shdr);
    if (file_.read(headers_ + index * sizeof(Elf64_Shdr), batch.data(), size) != size) input_.fail(kCut);
    for (const Elf64_Shdr& header : batch) {
      visit({static_cast<Type>(header.sh_type), index++, header.sh_link, header.sh_info, header.sh_offset,
             header.sh_size, header.sh_entsize});
    }
  }
}

std::vector<Section> Tables::of_lanes(const Section& lanes) {
  constexpr size_t kMost = 256;
  std::vector<Section> found;
  for_each_section([&](const Section& section) {
    if (section.parent == lanes.index && found.size() < kMost) found.push_back(section);
  });
  return found;
}

const Section* Tables::parent(const Section* child, Type type) {
  if (child == nullptr) return nullptr;
  const std::vector<Section>& tables = all(type);
  const auto found = std::ranges::lower_bound(tables, child->parent, {}, &Section::index);
  return found != tables.end() && found->index == child->parent ? &*found : nullptr;
}

const Section* Tables::child(const Section& parent, uint32_t row, Type type) {
  for (const Section& section : all(type)) {
    if (section.parent == parent.index && section.parent_row == row) return &section;
  }
  return nullptr;
}

std::string Tables::text(uint64_t offset) {
  constexpr uint64_t kLongest = 256;
  for (const Section& strings : all(Type::kStrings)) {
    if (strings.index == names_section_ || offset >= strings.size) continue;
    const std::string text = file_.read_string(strings.offset + offset, std::min(kLongest, strings.size - offset));
    return text.substr(0, text.find('\0'));
  }
  return {};
}

}  // namespace whyoom::importers::gpu_core
