#include "importers/input.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "importers/core/core.h"
#include "importers/gpu_core/gpu_core.h"
#include "importers/snapshot/snapshot.h"
#include "trace_format/chunk_writer.h"

namespace whyoom::importers {
namespace {

namespace fs = std::filesystem;

// The reader has its own words for a journal, and for a trace that was cut inside its magic.
bool is_trace(std::string_view head) {
  return head.starts_with(kTraceMagic) || kTraceMagic.starts_with(head) || head.starts_with("whyoomj");
}

// Spares a folder of a thousand traces a decompressor each.
bool is_plain_trace(const fs::path& path) {
  std::string head(kTraceMagic.size(), '\0');
  return std::ifstream(path, std::ios::binary).read(head.data(), head.size()) && is_trace(head);
}

// Zeros do not count: a log has them where it was rotated, or where it is UTF-16.
bool is_binary(std::string_view head) {
  const auto controls = std::ranges::count_if(head, [](char byte) { return byte > 0 && byte < '\a'; });
  return controls > std::ssize(head) / 100;
}

Input::Kind kind_of(const ByteStream& stream) {
  const std::string_view head = stream.head();
  if (head.empty()) stream.fail(stream.was_cut() ? "its compressed data is damaged or cut short" : "the file is empty");
  if (is_trace(head)) return Input::Kind::kTrace;
  if (is_snapshot(head)) return Input::Kind::kSnapshot;
  if (is_gpu_core(head)) return Input::Kind::kGpuCore;
  if (is_core(head)) return Input::Kind::kCore;
  std::error_code ignored;
  if (is_binary(head) || (head.front() == '\0' && fs::is_character_file(stream.path(), ignored)))
    stream.fail("not a whyoom trace, a PyTorch snapshot, a core file or a log");
  return Input::Kind::kLog;
}

OwnedFile copy_to_temporary(ByteStream& stream) {
  OwnedFile copy(std::tmpfile(), fclose);
  std::string block(1 << 20, '\0');
  bool written = copy != nullptr;
  for (size_t count = block.size(); written && count == block.size();) {
    count = stream.read(block.data(), block.size());
    written = fwrite(block.data(), 1, count, copy.get()) == count;
  }
  if (!written || fflush(copy.get()) != 0)
    stream.fail(fmt::format("a temporary copy could not be written: {}", std::strerror(errno)));
  return copy;
}

}  // namespace

Input::Input(fs::path path, bool again) : path_(std::move(path)) {
  std::error_code ignored;
  const bool is_file = path_ != "-" && fs::is_regular_file(path_, ignored);
  plain_trace_ = is_file && is_plain_trace(path_);
  if (plain_trace_) return;
  auto stream = std::make_unique<ByteStream>(path_);
  kind_ = kind_of(*stream);
  if (is_file) return;
  if (kind_ == Kind::kTrace || (again && kind_ != Kind::kLog)) {
    copy_ = copy_to_temporary(*stream);
  } else {
    pipe_ = std::move(stream);
  }
}

fs::path Input::copy_path() const { return fmt::format("/proc/self/fd/{}", fileno(copy_.get())); }

std::unique_ptr<ByteStream> Input::open_bytes() {
  if (pipe_) return std::move(pipe_);
  return copy_ ? std::make_unique<ByteStream>(path_, copy_path()) : std::make_unique<ByteStream>(path_);
}

std::unique_ptr<TraceFile> Input::open_trace() {
  if (plain_trace_) return std::make_unique<TraceFile>(path_);
  OwnedFile file = copy_ ? OwnedFile(fopen(copy_path().c_str(), "rbe"), fclose) : copy_to_temporary(*open_bytes());
  if (!file) throw InputError(fmt::format("{}: {}", path_.string(), std::strerror(errno)));
  return std::make_unique<TraceFile>(path_, std::move(file));
}

}  // namespace whyoom::importers
