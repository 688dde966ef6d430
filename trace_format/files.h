// Trace files, as the job handles them. No descriptor stays open, since the job may close and reuse any of them.
// Failures throw std::system_error.
#pragma once

#include <filesystem>
#include <string_view>

#include <optional>
#include "trace_format/descriptor.h"

namespace whyoom {

[[noreturn]] void fail_to_write(int error, const std::filesystem::path& path);

// Writing past the process's limit on file sizes would end it with SIGXFSZ.
bool within_size_limit(uint64_t bytes);

// What an ordinary user may still write to the disk that holds `path`. Unlimited where the file system does not say.
uint64_t free_disk_bytes(const std::filesystem::path& path);

// Makes a private, empty file and its folder. Returns false if the name is taken.
bool create_file(const std::filesystem::path& path);

// Makes `bytes` the file's end, from `offset` on. Fails with ENOSPC rather than take the last of the disk, and with
// ENOENT if what should precede `offset` is gone.
void write_end_of_file(const std::filesystem::path& path, uint64_t offset, std::string_view bytes);

// Up to `size` bytes; fewer at the end of the file.
std::string read_from_file(const std::filesystem::path& path, uint64_t offset, size_t size);

// Keeps two processes from finishing one trace at once. Nothing if another has it, and `wait` is false.
std::optional<Descriptor> lock_trace(const std::filesystem::path& path, bool wait);

}  // namespace whyoom
