#include "attach/destination.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <cstring>

#include "trace_format/chunk_writer.h"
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

Destination::Destination(const Process& job, const fs::path& folder, const fs::path& journal)
    : folder_(folder), folder_in_job_(fs::absolute(folder)) {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (!error && access(folder_.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error)
    throw InputError(
        fmt::format("{} cannot be written ({}). Name another folder with -o", folder_.string(), error.message()));
  if (!job.shares(journal)) journal_ = open_plain(job.view(journal));
  if (job.shares(folder_in_job_)) return;

  const fs::path parent = journal.has_parent_path() ? journal.parent_path() : "/tmp";
  temporary_ = Descriptor(open(job.view(parent).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  folder_in_job_ = parent / fmt::format("whyoom-traces.{}", job.uid());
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
  if (job_died && journal_) fs::copy_file(journal_.path(), trace.string() + kJournalSuffix);
  return trace;
}

}  // namespace whyoom::attach
