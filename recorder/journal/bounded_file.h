// A trace file that stays within a size. When it nears that, a thinned copy is written beside it and renamed over it,
// so a reader or a kill at any instant finds one whole trace.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>
#include <system_error>

namespace whyoom::recorder {

// Makes an empty trace named `stem`, or a numbered twin if that name is taken. While descriptors or space are short,
// it only chooses the name.
std::filesystem::path create_trace(const std::filesystem::path& directory, const std::string& stem);

class BoundedFile {
 public:
  // For the file to grow while it is being thinned.
  enum class Room { kAmple, kScarce, kNone };

  // `path` is empty so far. `limit` covers it and its copy together.
  BoundedFile(std::filesystem::path path, uint64_t limit) : path_(std::move(path)), limit_(limit) {}

  // The chunks wait in memory for flush().
  void append(std::string_view chunks) { unwritten_ += chunks; }
  // Returns false if they must wait longer, for a full disk, say. Throws if they can never be written.
  bool flush();
  // Why the last flush failed.
  const std::optional<std::system_error>& trouble() const { return trouble_; }

  // For how long the file has been missing, or shorter than what was written to it.
  std::optional<std::chrono::steady_clock::duration> lost_for() const;
  // The next flush makes the file anew, from these bytes.
  void replace(std::string trace);

  uint64_t limit() const { return limit_; }
  bool needs_thinning() const;
  // Calls `keep_up` every few milliseconds. It may append, and returns false to leave the file as it is.
  void thin(const std::function<bool(Room)>& keep_up);

 private:
  void check_room(uint64_t bytes) const;

  std::filesystem::path path_;
  uint64_t limit_;
  uint64_t size_ = 0;
  uint64_t copy_size_ = 0;
  uint64_t unbroken_from_ = 0;  // what lies before this offset is thin already
  uint64_t free_disk_ = 0;      // after the last write
  std::string unwritten_;
  std::optional<std::system_error> trouble_;
  std::optional<std::chrono::steady_clock::time_point> lost_since_;
  std::optional<std::chrono::steady_clock::time_point> thinning_failed_at_;
};

}  // namespace whyoom::recorder
