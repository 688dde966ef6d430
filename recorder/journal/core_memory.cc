#include "recorder/journal/core_memory.h"

#include <sys/mman.h>

namespace whyoom::recorder {
namespace {

constexpr size_t kLeastRoom = 2 << 20;

// A forked child records nothing, so its core should not pass for the job's.
Mapping map_privately(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return {};
  madvise(memory, bytes, MADV_DONTFORK);
  return {memory, {bytes}};
}

void extend(ImageHeader& header, std::string_view bytes, uint64_t journal_end) {
  const uint64_t used = header.extent().bytes;
  bytes.copy(reinterpret_cast<char*>(&header + 1) + used, bytes.size());
  header.extents[(header.current + 1) & 1] = {used + bytes.size(), journal_end};
  __atomic_store_n(&header.current, header.current + 1, __ATOMIC_RELEASE);
}

}  // namespace

void Unmap::operator()(void* memory) const { munmap(memory, bytes); }

std::string_view ImageMemory::trace() const {
  const auto* header = static_cast<const ImageHeader*>(memory_.get());
  if (header == nullptr) return {};
  return {reinterpret_cast<const char*>(header + 1), header->extent().bytes};
}

void ImageMemory::replace(std::initializer_list<std::string_view> parts, uint64_t journal_end) {
  size_t bytes = sizeof(ImageHeader);
  for (const std::string_view part : parts) bytes += part.size();
  Mapping next = map_privately(2 * bytes + kLeastRoom);
  if (!next) throw std::bad_alloc();
  auto& header = *static_cast<ImageHeader*>(next.get());
  header.address = reinterpret_cast<uint64_t>(&header);
  header.serial = ++serial_;
  for (const std::string_view part : parts) extend(header, part, journal_end);
  __atomic_store_n(&header.magic, kImageMagic, __ATOMIC_RELEASE);
  memory_ = std::move(next);
}

void ImageMemory::append(std::string_view chunks, uint64_t journal_end) {
  if (!memory_ || sizeof(ImageHeader) + trace().size() + chunks.size() > memory_.get_deleter().bytes) {
    return replace({trace(), chunks}, journal_end);
  }
  extend(*static_cast<ImageHeader*>(memory_.get()), chunks, journal_end);
}

}  // namespace whyoom::recorder
