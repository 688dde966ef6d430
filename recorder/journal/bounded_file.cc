#include "recorder/journal/bounded_file.h"

#include <unistd.h>

#include <utility>

#include "recorder/thinning/thinner.h"
#include "trace_format/chunk_writer.h"
#include "trace_format/files.h"
#include "trace_format/journal.h"
#include "trace_format/size.h"

namespace whyoom::recorder {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr size_t kCopyBytes = 1 << 20;
constexpr uint64_t kShareOfFreeDisk = 8;  // a trace is thinned as if its limit were an eighth of the space it could use
constexpr std::chrono::seconds kThinningRetry(2);

struct Abandoned : std::exception {};

bool is_shortage(int error) { return error == EMFILE || error == ENFILE || error == ENOSPC || error == EDQUOT; }

}  // namespace

fs::path create_trace(const fs::path& directory, const std::string& stem) {
  for (int twin = 0;; ++twin) {
    fs::path path = directory / (stem + (twin == 0 ? "" : "." + std::to_string(twin)) + kTraceSuffix);
    try {
      if (create_file(path)) return path;
    } catch (const std::system_error& error) {
      if (!is_shortage(error.code().value())) throw;
      if (access(path.c_str(), F_OK) != 0) return path;
    }
  }
}

void BoundedFile::check_room(uint64_t bytes) const {
  if (size_ + copy_size_ + bytes > limit_) throw std::runtime_error("the live blocks do not fit in --max-size");
}

bool BoundedFile::flush() {
  if (unwritten_.empty()) return true;
  if (thinning_failed_at_ && size_ >= limit_ / 10 * 7) return false;  // the rest is for the copy
  check_room(unwritten_.size());
  try {
    if (size_ == 0) create_file(path_);
    write_end_of_file(path_, size_, unwritten_);
  } catch (const std::system_error& error) {
    if (error.code().value() == EFBIG) throw;
    trouble_ = error;
    lost_since_ = error.code().value() == ENOENT ? std::optional(lost_since_.value_or(Clock::now())) : std::nullopt;
    return false;
  }
  size_ += std::exchange(unwritten_, {}).size();
  free_disk_ = free_disk_bytes(path_);
  trouble_.reset();
  lost_since_.reset();
  return true;
}

std::optional<Clock::duration> BoundedFile::lost_for() const {
  return lost_since_ ? std::optional(Clock::now() - *lost_since_) : std::nullopt;
}

void BoundedFile::replace(std::string trace) {
  unwritten_ = std::move(trace);
  size_ = unbroken_from_ = 0;
  lost_since_.reset();
  thinning_failed_at_.reset();
}

bool BoundedFile::needs_thinning() const {
  if (lost_since_ || (thinning_failed_at_ && Clock::now() - *thinning_failed_at_ < kThinningRetry)) return false;
  const uint64_t share = std::max((free_disk_ + size_) / kShareOfFreeDisk, kLeastMaxSize);
  return size_ >= std::min(limit_, share) / 10 * 6;
}

void BoundedFile::thin(const std::function<bool(Room)>& keep_up) {
  const fs::path copy = path_.native() + kThinnedCopySuffix;
  const uint64_t size_before = size_;
  // The copy gets three quarters of the room. What is appended meanwhile goes into both files, and the rest is slack.
  const uint64_t room = std::min(limit_ - size_, size_ / 3 * 2);
  const auto pause = [&] {
    const uint64_t grown = size_ - size_before;
    const Room left = grown < room / 32 ? Room::kAmple : grown < room / 16 ? Room::kScarce : Room::kNone;
    if (!keep_up(left) || lost_since_) throw Abandoned();
  };
  const auto write = [&](std::string_view bytes) {
    if (bytes.empty()) return;
    check_room(bytes.size());
    write_end_of_file(copy, copy_size_, bytes);
    copy_size_ += bytes.size();
  };
  const auto discard_copy = [&] {
    unlink(copy.c_str());
    copy_size_ = 0;
  };

  thinning_failed_at_.reset();
  try {
    write_end_of_file(path_, size_, {});  // finds out whether it is still there
    discard_copy();
    create_file(copy);
    uint64_t offset = thin_start_of_trace({path_, unbroken_from_, size_before, room / 4 * 3, pause, write});
    const uint64_t thin_bytes = copy_size_;
    while (offset < size_) {
      const std::string bytes = read_from_file(path_, offset, std::min<uint64_t>(kCopyBytes, size_ - offset));
      if (bytes.empty()) fail_to_write(ENOENT, path_);
      write(bytes);
      offset += bytes.size();
      if (offset < size_) pause();
    }
    fs::rename(copy, path_);
    size_ = std::exchange(copy_size_, 0);
    unbroken_from_ = thin_bytes;
  } catch (const Abandoned&) {
    discard_copy();
  } catch (const std::system_error& error) {
    discard_copy();
    if (error.code().value() == EFBIG) throw;
    trouble_ = error;
    thinning_failed_at_ = Clock::now();
    if (error.code().value() == ENOENT) lost_since_ = Clock::now();
  } catch (const std::exception&) {
    discard_copy();
    throw;
  }
}

}  // namespace whyoom::recorder
