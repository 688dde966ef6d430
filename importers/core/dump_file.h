// A large file that is read by offset, in bounded memory, whether it is plain, compressed or a pipe.
#pragma once

#include <optional>

#include "importers/byte_stream.h"
#include "trace_format/reader.h"

namespace whyoom::importers {

class DumpFile {
 public:
  static constexpr uint64_t kMostBytes = uint64_t{4} << 40;

  // kAnyOrder unpacks whatever is not a plain file into a temporary one, without its runs of zeros.
  enum class Access { kForward, kAnyOrder };

  // Nothing must have been read from `input`.
  DumpFile(ByteStream& input, Access access);

  bool reads_in_any_order() const { return file_ != nullptr; }
  // Falls short at the end of the file, and gives nothing for what a forward reader has passed.
  size_t read(uint64_t offset, void* out, size_t size);
  std::string read_string(uint64_t offset, size_t size);
  template <class T>
  std::optional<T> read(uint64_t offset) {
    T value;
    return read(offset, &value, sizeof value) == sizeof value ? std::optional(value) : std::nullopt;
  }
  // Passes over a hole in a sparse file.
  uint64_t next_data(uint64_t offset) const;

 private:
  void unpack();
  size_t read_stream(char* out, size_t size);

  ByteStream& input_;
  OwnedFile file_{nullptr, fclose};
  uint64_t size_ = 0;  // of a stream: so far
};

}  // namespace whyoom::importers
