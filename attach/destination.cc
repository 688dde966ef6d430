#include "attach/destination.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <cstring>

#include "trace_format/chunk_writer.h"
#include "trace_format/files.h"
#include "trace_format/input_error.h"
#include "trace_format/journal.h"

namespace whyoom::attach {
namespace {

namespace fs = std::filesystem;

// A link would lead out of the container.
Descriptor open_plain(const fs::path& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
}

}  // namespace

Descriptor open_contained_journal(const Process& job, uint32_t key) {
  if (std::error_code ignored; fs::equivalent("/proc/self/ns/ipc", job.proc("ns/ipc"), ignored)) return Descriptor();
  for (const Mapping& mapping : job.mappings().value_or(std::vector<Mapping>())) {
    if (key == 0 || !mapping.file_name().starts_with(fmt::format("SYSV{:08x}", key))) continue;
    const fs::path path = job.proc(fmt::format("map_files/{:x}-{:x}", mapping.begin, mapping.end));
    return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  }
  return Descriptor();
}

Destination::Destination(const Process& job, const fs::path& folder, const fs::path& temporary_folder,
                         Descriptor journal)
    : folder_(folder), folder_in_job_(fs::absolute(folder)), journal_(std::move(journal)) {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (!error && access(folder_.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error)
    throw InputError(
        fmt::format("{} cannot be written ({}). Name another folder with -o", folder_.string(), error.message()));
  if (job.shares(folder_in_job_)) return;

  temporary_ = Descriptor(open(job.view(temporary_folder).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  folder_in_job_ = temporary_folder / fmt::format("whyoom-traces.{}", job.uid());
}

fs::path Destination::collect(const fs::path& trace_in_job, bool job_died) const {
  // The name comes from the job, and must not make us move any other file.
  if (trace_in_job.extension() != kTraceSuffix) throw InputError(trace_in_job.string() + " is not a trace");
  fs::path trace = folder_ / trace_in_job.filename();
  if (temporary_) {
    // Containers reuse process ids.
    for (int twin = 1; fs::exists(trace); ++twin) {
      trace = folder_ / fmt::format("{}.{}{}", trace_in_job.stem().string(), twin, kTraceSuffix);
    }
    const fs::path written = temporary_.path() / folder_in_job_.filename() / trace_in_job.filename();
    const Descriptor file = open_plain(written);
    if (!file)
      throw InputError(fmt::format("its trace {} cannot be read: {}", trace_in_job.string(), std::strerror(errno)));
    fs::copy_file(file.path(), trace);
    unlink(written.c_str());
    rmdir(written.parent_path().c_str());
  }
  if (job_died && journal_) {
    const fs::path copy = fs::absolute(trace).native() + kJournalSuffix;
    std::string bytes(fs::file_size(journal_.path()), 0);
    const bool whole = pread(journal_.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes);
    if (whole && create_file(copy)) write_end_of_file(copy, 0, bytes);
  }
  return trace;
}

}  // namespace whyoom::attach
