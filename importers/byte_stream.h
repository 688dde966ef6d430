#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

struct archive;

namespace whyoom::importers {

// A file or standard input ("-"), read once and decompressed on the way. Trouble throws InputError.
class ByteStream {
 public:
  static constexpr size_t kHeadBytes = 4096;

  explicit ByteStream(const std::filesystem::path& path) : ByteStream(path, path) {}
  // Reads `source`, and calls it `path`.
  ByteStream(std::filesystem::path path, const std::filesystem::path& source);

  const std::filesystem::path& path() const { return path_; }
  // The first kHeadBytes, or all that there is. Reading is not affected.
  std::string_view head() const { return head_; }
  // Fills `buffer`, and falls short only at the end.
  size_t read(char* buffer, size_t size);

  // The path names these very bytes, so it can be opened again and read in any order.
  bool is_plain_file() const { return plain_file_; }
  // The compressed data stopped in the middle. Known once `read` has fallen short.
  bool was_cut() const { return cut_; }

  [[noreturn]] void fail(const std::string& cause) const;

 private:
  size_t decompress(char* buffer, size_t size);

  std::filesystem::path path_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
  std::string head_;
  size_t head_read_ = 0;
  uint64_t file_bytes_ = 0;
  bool plain_file_ = false;
  bool ended_ = false;
  bool cut_ = false;
};

}  // namespace whyoom::importers
