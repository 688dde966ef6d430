#include "trace_format/core_image.h"

#include "trace_format/chunk_writer.h"
#include "trace_format/journal.h"
#include "trace_format/note.h"

namespace whyoom {
namespace {

constexpr uint64_t kMaxImageBytes = (uint64_t{1} << 30) - sizeof(ImageHeader);

// Zeros, if there are too few bytes.
template <class Header>
Header header_of(std::string_view bytes) {
  Header header{};
  if (bytes.size() >= sizeof header) bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
  return header;
}

// Up to the end of the last whole chunk; nothing if there is none.
std::string_view whole_chunks(std::string_view trace) {
  size_t length = 0;
  try {
    for_each_in(trace, wire::Trace::chunks, [&](std::string_view frame) { length = frame.end() - trace.begin(); });
  } catch (const protozero::exception&) {  // NOLINT(bugprone-empty-catch): the core was cut here
  }
  return trace.substr(0, length);
}

}  // namespace

uint64_t CoreImage::region_bytes(std::string_view start, uint64_t address) {
  if (!start.starts_with("whyoom")) return 0;
  if (const auto journal = header_of<JournalHeader>(start); journal.valid()) {
    return sizeof journal + journal.slots * sizeof(JournalSlot);
  }
  const auto image = header_of<ImageHeader>(start);
  const uint64_t bytes = image.extent().bytes;
  const bool valid = image.magic == kImageMagic && image.address == address && bytes != 0 && bytes <= kMaxImageBytes;
  return valid ? sizeof image + bytes : 0;
}

void CoreImage::add_region(std::string bytes) {
  if (const auto image = header_of<ImageHeader>(bytes); image.magic == kImageMagic) {
    if (image.serial >= header_of<ImageHeader>(image_).serial) image_ = std::move(bytes);
  } else if (header_of<JournalHeader>(bytes).valid() && bytes.size() > journal_.size()) {
    journal_ = std::move(bytes);
  }
}

std::optional<CoreImage::Recovered> CoreImage::recover() const {
  if (image_.empty()) return std::nullopt;
  const ImageHeader::Extent extent = header_of<ImageHeader>(image_).extent();
  Recovered recovered{std::string(whole_chunks(std::string_view(image_).substr(sizeof(ImageHeader), extent.bytes)))};
  if (!recovered.trace.starts_with(kTraceMagic)) return std::nullopt;

  const auto header = header_of<JournalHeader>(journal_);
  const size_t ring_bytes = header.slots * sizeof(JournalSlot);
  if (recovered.trace.size() != extent.bytes || journal_.size() < sizeof header + ring_bytes) return recovered;
  std::vector<JournalSlot> ring(header.slots);
  std::memcpy(ring.data(), journal_.data() + sizeof header, ring_bytes);
  const JournalTail tail = read_tail(header, ring, extent.journal_end, Unfinished::kSkip);
  recovered.trace += tail.chunk;
  recovered.has_end = tail.complete;
  return recovered;
}

}  // namespace whyoom
