// The session's two files. Neither keeps a descriptor open, since the job may close and reuse any of them.
// Failures throw std::system_error.
#pragma once

#include <filesystem>
#include <string_view>

namespace whyoom::recorder {

// Makes an empty trace named `stem`, or a numbered twin if that name is taken.
std::filesystem::path create_trace(const std::filesystem::path& directory, const std::string& stem);

void append_to_trace(const std::filesystem::path& path, std::string_view bytes);

// Up to `size` bytes; fewer at the end of the file.
std::string read_from_trace(const std::filesystem::path& path, uint64_t offset, size_t size);

// Replaces whatever has this name with an empty, private file.
void create_empty(const std::filesystem::path& path);

// Zeroed, shared and with its blocks reserved. Null where a mapping is not safe or cannot be made.
void* map_new_file(const std::filesystem::path& path, size_t bytes);

struct JournalMapping {
  std::filesystem::path path;  // empty when no file could be mapped, and the journal dies with the job
  void* memory;
};

JournalMapping map_journal(const std::filesystem::path& trace, size_t bytes);

}  // namespace whyoom::recorder
