// The job writes its own trace. One in a container may not see the user's folder, and then writes inside the container.
#pragma once

#include "attach/process.h"
#include "trace_format/descriptor.h"

namespace whyoom::attach {

// The journal of a job whose shared memory is a container's own, and goes with it. Only root can open it.
Descriptor open_contained_journal(const Process& job, uint32_t key);

class Destination {
 public:
  // Makes the folder. `temporary_folder` is as the job sees it. Throws InputError.
  Destination(const Process& job, const std::filesystem::path& folder, const std::filesystem::path& temporary_folder,
              Descriptor journal);

  const std::filesystem::path& folder_in_job() const { return folder_in_job_; }
  // Brings an ended trace into the user's folder, with its journal if the job died, and returns its path there.
  std::filesystem::path collect(const std::filesystem::path& trace_in_job, bool job_died) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path folder_in_job_;
  // These outlive the container.
  Descriptor temporary_;
  Descriptor journal_;
};

}  // namespace whyoom::attach
