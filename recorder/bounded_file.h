// A trace file that stays within a size. When it nears that, a thinned copy is written beside it and renamed over it,
// so a reader or a kill at any instant finds one whole trace.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

namespace whyoom::recorder {

class BoundedFile {
 public:
  // For the file to grow while it is being thinned.
  enum class Room { kAmple, kScarce, kNone };

  // `path` is empty so far. `limit` covers it and its copy together.
  BoundedFile(std::filesystem::path path, uint64_t limit) : path_(std::move(path)), limit_(limit) {}

  // Throws rather than pass the limit.
  void append(std::string_view chunks);
  bool needs_thinning() const { return size_ >= limit_ / 10 * 6; }
  // Calls `keep_up` every few milliseconds. It may append, and returns false to leave the file as it is.
  void thin(const std::function<bool(Room)>& keep_up);

 private:
  void check_room(uint64_t bytes) const;

  std::filesystem::path path_;
  uint64_t limit_;
  uint64_t size_ = 0;
  uint64_t copy_size_ = 0;
  uint64_t unbroken_from_ = 0;  // what lies before this offset is thin already
};

}  // namespace whyoom::recorder
