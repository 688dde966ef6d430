// What the fuzz targets share.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "analyzer/analyze.h"
#include "trace_format/input_error.h"
#include "viewer/json/json.h"
#include "viewer/text/report.h"

namespace whyoom::fuzz {

// A regular file that no disk holds.
class MemoryFile {
 public:
  MemoryFile(const void* data, size_t size) : descriptor_(memfd_create("input", MFD_CLOEXEC)) {
    if (descriptor_ < 0 || write(descriptor_, data, size) != static_cast<ssize_t>(size)) std::abort();
  }
  ~MemoryFile() { close(descriptor_); }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  std::filesystem::path path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

 private:
  int descriptor_;
};

// All that `whyoom report` does. Bad input may throw InputError, and nothing else.
inline void report_on(const std::filesystem::path& path) {
  try {
    const Report report = analyze({path}, {});
    render_json(report);
    render_text(report, {.bars = true, .colour = true, .width = 80});
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the right answer to bad input
  }
}

}  // namespace whyoom::fuzz
