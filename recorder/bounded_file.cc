#include "recorder/bounded_file.h"

#include <unistd.h>

#include <utility>

#include "recorder/files.h"
#include "recorder/thinning/thinner.h"
#include "trace_format/journal.h"

namespace whyoom::recorder {
namespace {

constexpr size_t kCopyBytes = 1 << 20;

struct Abandoned {};

}  // namespace

void BoundedFile::check_room(uint64_t bytes) const {
  if (size_ + copy_size_ + bytes > limit_) throw std::runtime_error("the live blocks do not fit in --max-size");
}

void BoundedFile::append(std::string_view chunks) {
  check_room(chunks.size());
  append_to_trace(path_, chunks);
  size_ += chunks.size();
}

void BoundedFile::thin(const std::function<bool(Room)>& keep_up) {
  const std::filesystem::path copy = path_.native() + kThinnedCopySuffix;
  const uint64_t size_before = size_;
  // The copy gets three quarters of the room. What is appended meanwhile goes into both files, and the rest is slack.
  const uint64_t room = limit_ - size_;
  const auto pause = [&] {
    const uint64_t grown = size_ - size_before;
    if (!keep_up(grown < room / 32 ? Room::kAmple : grown < room / 16 ? Room::kScarce : Room::kNone)) throw Abandoned();
  };
  const auto write = [&](std::string_view bytes) {
    if (bytes.empty()) return;
    check_room(bytes.size());
    append_to_trace(copy, bytes);
    copy_size_ += bytes.size();
  };
  const auto discard_copy = [&] {
    unlink(copy.c_str());
    copy_size_ = 0;
  };

  try {
    create_empty(copy);
    uint64_t offset = thin_start_of_trace({path_, unbroken_from_, size_before, room / 4 * 3, pause, write});
    const uint64_t thin_bytes = copy_size_;
    while (offset < size_) {
      const std::string bytes = read_from_trace(path_, offset, std::min<uint64_t>(kCopyBytes, size_ - offset));
      if (bytes.empty()) throw std::runtime_error(path_.string() + " was cut by another program");
      write(bytes);
      offset += bytes.size();
      if (offset < size_) pause();
    }
    std::filesystem::rename(copy, path_);
    size_ = std::exchange(copy_size_, 0);
    unbroken_from_ = thin_bytes;
  } catch (const Abandoned&) {
    discard_copy();
  } catch (const std::exception&) {
    discard_copy();
    throw;
  }
}

}  // namespace whyoom::recorder
