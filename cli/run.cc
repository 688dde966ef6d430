#include <fmt/core.h>
#include <unistd.h>

#include <iostream>
#include <random>
#include <set>

#include "analyzer/analyze.h"
#include "analyzer/store/inputs.h"
#include "analyzer/store/run_marker.h"
#include "analyzer/store/seal.h"
#include "attach/process.h"
#include "cli/aftermath.h"
#include "cli/command.h"
#include "cli/environment.h"
#include "cli/job.h"
#include "cli/lib.h"
#include "cli/recording_options.h"
#include "trace_format/reader.h"
#include "trace_format/salvage.h"
#include "viewer/text/terminal.h"

namespace whyoom::cli {
namespace {

namespace fs = std::filesystem;

constexpr char kNothingRecorded[] =
    "whyoom: nothing was recorded. If the job uses a GPU, a script may have replaced LD_PRELOAD: make it add to that "
    "list, or put `whyoom run` inside the script.\n";

void extend_list(const char* name, const std::string& item) {
  const std::string list = environment(name);
  setenv(name, (list.empty() ? item : list + ":" + item).c_str(), 1);
}

bool is_sanitizer(std::string_view library) {
  const std::string name = fs::path(library).filename();
  return name.starts_with("libclang_rt.") || (name.starts_with("lib") && name.find("san.so") != std::string::npos);
}

// First, since a shim such as HAMi's hides the driver from all that follow it. Only a sanitizer insists on leading.
void preload_library() {
  const fs::path library = library_path();
  // The loader splits LD_PRELOAD at spaces, but not its search path.
  const bool has_space = library.native().find(' ') != std::string::npos;
  if (has_space) extend_list("LD_LIBRARY_PATH", library.parent_path());
  std::string list = environment("LD_PRELOAD");
  const size_t first_end = std::min(list.find_first_of(": "), list.size());
  const std::string own = has_space ? library.filename() : library;
  if (is_sanitizer(list.substr(0, first_end))) {
    list.insert(first_end, ":" + own);
  } else {
    list = list.empty() ? own : own + ":" + list;
  }
  setenv("LD_PRELOAD", list.c_str(), 1);
}

std::set<fs::path> traces_in(const fs::path& folder) {
  try {
    const std::vector<fs::path> traces = list_traces(folder);
    return {traces.begin(), traces.end()};
  } catch (const InputError&) {
    return {};  // the library says so if it cannot write there
  }
}

struct Recorded {
  std::vector<fs::path> traces;
  bool may_have_failed = false;
};

Recorded finish_traces(const fs::path& folder, const std::set<fs::path>& older, const std::string& run_id,
                       const FinishedJob& job) {
  Recorded recorded{{}, job.status != 0 || job.signal != 0};
  auto& [traces, may_have_failed] = recorded;
  for (const fs::path& path : traces_in(folder)) {
    if (older.contains(path)) continue;
    try {
      const trace::Process process = TraceFile(path).process();
      if (process.run_id() != run_id) continue;
      traces.push_back(path);
      const auto pid = static_cast<pid_t>(process.pid());
      may_have_failed |= !attach::has_ended_here(process.host(), pid) ||
                         seal_trace(path, JobExit{job.status, job.signal, pid != job.pid});
    } catch (const std::exception& error) {
      // One that cannot be read may be another job's, just begun.
      if (!traces.empty() && traces.back() == path) std::cerr << "whyoom: " << inert(whyoom::say(error)) << '\n';
    }
  }
  return recorded;
}

// One rank's trace alone may lack the cause. The folder also has the ranks that other launchers started.
std::vector<fs::path> whole_run(const fs::path& folder, const std::vector<fs::path>& traces) {
  std::vector<Message> notes;
  const std::vector<fs::path> newest = expand_inputs({folder}, notes);
  return newest.size() > 1 && std::ranges::includes(newest, traces) ? std::vector{folder} : traces;
}

class RunCommand : public Command {
 public:
  Usage usage() override {
    return {"run",
            "Record a job, and say why it ran out of memory if it fails",
            {recording_.output(),
             recording_.max_size(),
             {"--cupti", &cupti_, "", "Also record, through CUPTI, calls that pass no wrapper"},
             {"--modules", &modules_, "",
              "Name PyTorch's nn.Module paths, and tie backward allocations to forward lines; costs more"},
             {"--dormant", &dormant_, "",
              "Keep only the live blocks, and write nothing until `whyoom attach` wakes the job"}},
            {"whyoom run -- python train.py --batch 64", "whyoom run -- torchrun --nproc-per-node 8 train.py"},
            &command_};
  }
  int run() override;

 private:
  RecordingOptions recording_;
  bool cupti_ = false;
  bool modules_ = false;
  bool dormant_ = false;
  std::vector<std::string> command_;
};

const Registered<RunCommand> run_registration;

int RunCommand::run() {
  if (command_.empty()) throw InputError("run needs a command, as in: whyoom run -- python train.py");
  if (command_[0].starts_with('-')) throw InputError("run has no option " + command_[0]);
  const fs::path folder = fs::absolute(recording_.folder());
  setenv("WHYOOM_MAX_SIZE", std::to_string(recording_.max_bytes()).c_str(), 1);
  std::random_device random;
  const std::string run_id = fmt::format("{:08x}{:08x}", random(), random());
  preload_library();
  setenv("WHYOOM_OUTPUT", folder.c_str(), 1);
  setenv("WHYOOM_RUN_ID", run_id.c_str(), 1);
  if (cupti_) setenv("WHYOOM_CUPTI", "1", 1);
  if (modules_) setenv("WHYOOM_MODULES", "1", 1);
  if (dormant_) setenv("WHYOOM_DORMANT", "1", 1);

  const std::set<fs::path> older = traces_in(folder);
  if (!older.empty()) write_run_marker(folder, run_id);
  const FinishedJob job = run_job(command_);
  try {
    const auto [traces, may_have_failed] = finish_traces(folder, older, run_id, job);
    salvage_journals();
    if (!traces.empty()) remove_run_marker(folder, run_id);
    if (traces.empty() && !dormant_ && !job.never_started()) std::cerr << kNothingRecorded;
    if (!traces.empty() && may_have_failed) {
      const Report report = analyze(traces, {});
      if (report.failure || job.status != 0 || job.signal != 0) print_verdict(report, whole_run(folder, traces));
    }
  } catch (const std::exception& error) {
    std::cerr << "whyoom: " << inert(whyoom::say(error)) << '\n';
  }
  return end_as(job);
}

}  // namespace
}  // namespace whyoom::cli
