#include "importers/byte_stream.h"

#include <archive.h>

#include <cstring>

#include "trace_format/input_error.h"
#include "trace_format/progress.h"

namespace whyoom::importers {
namespace {

constexpr size_t kBlockBytes = 1 << 18;

}  // namespace

ByteStream::ByteStream(std::filesystem::path path, const std::filesystem::path& source)
    : path_(std::move(path)), archive_(archive_read_new(), archive_read_free) {
  archive* reader = archive_.get();
  for (const auto support :
       {archive_read_support_filter_gzip, archive_read_support_filter_bzip2, archive_read_support_filter_xz,
        archive_read_support_filter_zstd, archive_read_support_filter_lz4, archive_read_support_format_empty,
        archive_read_support_format_raw}) {
    support(reader);
  }
  if (archive_read_open_filename(reader, source == "-" ? nullptr : source.c_str(), kBlockBytes) != ARCHIVE_OK) {
    const int error = archive_errno(reader);
    fail(error > 0 && error != EILSEQ ? std::strerror(error) : "its compressed data is damaged or cut short");
  }
  archive_entry* entry = nullptr;
  ended_ = archive_read_next_header(reader, &entry) != ARCHIVE_OK;
  plain_file_ =
      archive_filter_count(reader) == 1 && path_ == source && path_ != "-" && std::filesystem::is_regular_file(path_);
  if (path_ != "-" && std::filesystem::is_regular_file(path_)) file_bytes_ = std::filesystem::file_size(path_);
  head_.resize(kHeadBytes);
  head_.resize(decompress(head_.data(), head_.size()));
}

size_t ByteStream::read(char* buffer, size_t size) {
  const size_t from_head = head_.copy(buffer, size, head_read_);
  head_read_ += from_head;
  return from_head + decompress(buffer + from_head, size - from_head);
}

size_t ByteStream::decompress(char* buffer, size_t size) {
  size_t filled = 0;
  while (filled < size && !ended_) {
    const la_ssize_t count = archive_read_data(archive_.get(), buffer + filled, size - filled);
    if (count < 0 && plain_file_) fail(std::strerror(archive_errno(archive_.get())));
    ended_ = count <= 0;
    cut_ = count < 0;
    if (count > 0) filled += count;
  }
  progress::set(archive_filter_bytes(archive_.get(), -1), file_bytes_);
  return filled;
}

void ByteStream::fail(const std::string& cause) const { throw InputError(path_.string() + ": " + cause); }

}  // namespace whyoom::importers
