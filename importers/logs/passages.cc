#include "importers/logs/passages.h"

#include <algorithm>

#include "importers/logs/anchors.h"

namespace whyoom::importers::logs {
namespace {

constexpr size_t kBlockBytes = 1 << 20;
constexpr size_t kLongestLine = 1 << 20;
// Room for the interleaved tracebacks of a machine's ranks before a message, and for an op's stack after it.
constexpr size_t kBefore = 256 << 10;
constexpr size_t kAfter = 32 << 10;
constexpr size_t kLongestAnchor = 32;

// Every message that matters has two of these or more, since a wrapped line may break one.
const AnchorFinder& anchors() {
  static const AnchorFinder finder({"ut of memory",      "UT_OF_MEMORY",     "OutOfMemory",     "Tried to alloc",
                                    "trying to alloc",   "ailed to alloc",   "bfc_allocator",   "OOM when alloc",
                                    "ResourceExhausted", "RESOURCE_EXH",     "ALLOC_FAILED",    "ALLOCATION_FAILED",
                                    "_STATUS_NOT_INIT",  "_STATUS_INTERNAL", "Dst tensor is",   "totalMemory",
                                    "with properties",   " MB memory:",      " MB memory)",     "for BFCAlloc",
                                    "MemoryAllocation",  "CUDA calloc",      "CUDA host alloc", "pinned host mem",
                                    "CPUAllocator",      "MemoryError",      "failed with OOM"});
  return finder;
}

class Passages {
 public:
  explicit Passages(LineSink& sink) : sink_(sink) {}

  void read_all(const ReadBytes& read) {
    for (size_t count = kBlockBytes; count == kBlockBytes;) {
      const size_t kept = buffer_.size();
      buffer_.resize(kept + kBlockBytes);
      count = read(buffer_.data() + kept, kBlockBytes);
      buffer_.resize(kept + count);
      // A rotated log has runs of zeros, and UTF-16 has one beside each letter.
      if (const size_t zero = buffer_.find('\0', kept); zero != std::string::npos)
        buffer_.erase(std::remove(buffer_.begin() + zero, buffer_.end(), '\0'), buffer_.end());
      scan();
    }
    pass(buffer_.size(), buffer_.size());
    end_line(false);
  }

 private:
  void scan() {
    pass(given_, wanted_);
    while (true) {
      // A later anchor in what has been given would want nothing but more after it.
      scanned_ = std::max(scanned_, wanted_ - std::min(wanted_, kAfter));
      const size_t anchor = anchors().find(buffer_, scanned_);
      if (anchor == std::string::npos) break;
      pass(anchor, anchor + 2 * kAfter);
    }
    const auto back_from_end = [&](size_t bytes) { return buffer_.size() - std::min(buffer_.size(), bytes); };
    scanned_ = std::max(scanned_, back_from_end(kLongestAnchor));

    const size_t done = back_from_end(kBefore + kLongestAnchor);
    skip_to(done);
    buffer_.erase(0, done);
    given_ -= done;
    scanned_ -= done;
    wanted_ -= std::min(wanted_, done);
  }

  void skip_to(size_t position) {
    if (position <= given_) return;
    end_line(false);
    sink_.on_skip(position - given_);
    given_ = position;
  }

  void pass(size_t anchor, size_t end) {
    skip_to(anchor - std::min(anchor, kBefore));
    wanted_ = std::max(wanted_, end);
    for (end = std::min(wanted_, buffer_.size()); given_ < end;) {
      std::string_view rest(buffer_.data() + given_, end - given_);
      const size_t length =
          std::ranges::find_if(rest, [](char byte) { return byte == '\n' || byte == '\r'; }) - rest.begin();
      line_ += rest.substr(0, length);
      given_ += std::min(length + 1, rest.size());
      if (length < rest.size() || line_.size() > kLongestLine) end_line(length < rest.size());
    }
  }

  void end_line(bool whole) {
    if (!line_.empty()) sink_.on_line(line_, whole);
    line_.clear();
  }

  LineSink& sink_;
  std::string buffer_;
  std::string line_;
  // Positions in the buffer.
  size_t given_ = 0;
  size_t wanted_ = kBefore;
  size_t scanned_ = 0;
};

}  // namespace

void read_passages(const ReadBytes& read, LineSink& sink) { Passages(sink).read_all(read); }

}  // namespace whyoom::importers::logs
