#include "importers/core/dump_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstring>

namespace whyoom::importers {
namespace {

constexpr size_t kBlockBytes = 1 << 16;

[[noreturn]] void refuse_size(const ByteStream& input) {
  input.fail(fmt::format("it is larger than {} TiB, which is the limit", DumpFile::kMostBytes >> 40));
}

}  // namespace

DumpFile::DumpFile(ByteStream& input, Access access) : input_(input) {
  if (input.is_plain_file()) {
    file_.reset(fopen(input.path().c_str(), "rbe"));
    if (!file_) input.fail(std::strerror(errno));
    size_ = lseek(fileno(file_.get()), 0, SEEK_END);
    if (size_ > kMostBytes) refuse_size(input);
  } else if (access == Access::kAnyOrder) {
    unpack();
  }
}

// Not std::tmpfile, which ignores TMPDIR: this may need far more room than /tmp has.
void DumpFile::unpack() {
  const std::filesystem::path folder = std::filesystem::temp_directory_path();
  const auto check = [&](bool done) {
    if (done) return;
    input_.fail(fmt::format("it could not be unpacked in {} (set TMPDIR, or unpack it first): {}", folder.string(),
                            std::strerror(errno)));
  };
  std::string name = folder / "whyoom-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  check(descriptor >= 0);
  unlink(name.c_str());
  file_.reset(fdopen(descriptor, "w+b"));
  std::string block(kBlockBytes, 0);
  while (const size_t size = read_stream(block.data(), block.size())) {
    if (block[0] == 0 && std::memcmp(block.data(), block.data() + 1, size - 1) == 0) continue;
    errno = ENOSPC;  // a short write sets none
    check(pwrite(descriptor, block.data(), size, static_cast<off_t>(size_ - size)) == static_cast<ssize_t>(size));
  }
  check(ftruncate(descriptor, static_cast<off_t>(size_)) == 0);
}

size_t DumpFile::read_stream(char* out, size_t size) {
  const size_t count = input_.read(out, size);
  size_ += count;
  if (size_ > kMostBytes) refuse_size(input_);
  return count;
}

size_t DumpFile::read(uint64_t offset, void* out, size_t size) {
  if (file_) {
    if (offset >= size_) return 0;
    const ssize_t count = pread(fileno(file_.get()), out, size, static_cast<off_t>(offset));
    if (count < 0) input_.fail(std::strerror(errno));
    return count;
  }
  for (char skipped[kBlockBytes]; size_ < offset;) {
    if (read_stream(skipped, std::min<uint64_t>(sizeof skipped, offset - size_)) == 0) break;
  }
  return size_ == offset ? read_stream(static_cast<char*>(out), size) : 0;
}

std::string DumpFile::read_string(uint64_t offset, size_t size) {
  // In steps, so that a false size costs no more memory than the file has bytes.
  std::string bytes;
  while (bytes.size() < size) {
    const size_t have = bytes.size();
    const size_t step = std::min(size - have, std::max(have, kBlockBytes));
    bytes.resize(have + step);
    const size_t count = read(offset + have, bytes.data() + have, step);
    bytes.resize(have + count);
    if (count < step) break;
  }
  return bytes;
}

uint64_t DumpFile::next_data(uint64_t offset) const {
  if (!file_ || offset >= size_) return offset;
  const off_t data = lseek(fileno(file_.get()), static_cast<off_t>(offset), SEEK_DATA);
  return data >= 0 ? data : errno == ENXIO ? size_ : offset;
}

}  // namespace whyoom::importers
