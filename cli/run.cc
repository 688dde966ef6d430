#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <iostream>
#include <random>
#include <set>

#include "analyzer/analyze.h"
#include "analyzer/inputs.h"
#include "analyzer/seal.h"
#include "cli/command.h"
#include "cli/job.h"
#include "cli/lib.h"
#include "cli/output.h"
#include "trace_format/reader.h"
#include "viewer/terminal.h"
#include "viewer/text.h"

namespace whyoom::cli {
namespace {

namespace fs = std::filesystem;

std::string environment(const char* name) {
  const char* value = getenv(name);
  return value != nullptr ? value : "";
}

void extend_list(const char* name, const std::string& item) {
  const std::string list = environment(name);
  setenv(name, (list.empty() ? item : list + ":" + item).c_str(), 1);
}

// Last in the list, since a sanitizer's runtime insists on being first.
void preload_library() {
  const fs::path library = library_path();
  // The loader splits LD_PRELOAD at spaces, but not its search path.
  const bool has_space = library.native().find(' ') != std::string::npos;
  if (has_space) extend_list("LD_LIBRARY_PATH", library.parent_path());
  extend_list("LD_PRELOAD", has_space ? library.filename() : library);
}

std::set<fs::path> traces_in(const fs::path& folder) {
  try {
    const std::vector<fs::path> traces = list_traces(folder);
    return {traces.begin(), traces.end()};
  } catch (const InputError&) {
    return {};  // the library says so if it cannot write there
  }
}

// A zombie has let go of its journal.
bool is_running_here(const trace::Process& process) {
  std::string state;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process.pid())), state);
  return !state.empty() && state.substr(state.rfind(')') + 2, 1) != "Z";
}

bool is_this_host(const trace::Process& process) {
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  return process.host() == host;
}

std::vector<fs::path> finish_traces(const fs::path& folder, const std::set<fs::path>& older, const std::string& run_id,
                                    const FinishedJob& job) {
  std::vector<fs::path> traces;
  for (const fs::path& path : traces_in(folder)) {
    if (older.contains(path)) continue;
    try {
      const trace::Process process = TraceFile(path).process();
      if (process.run_id() != run_id) continue;
      traces.push_back(path);
      if (is_this_host(process) && !is_running_here(process)) {
        seal_trace(path, JobExit{job.status, job.signal, static_cast<pid_t>(process.pid()) != job.pid});
      }
    } catch (const std::exception& error) {
      // One that cannot be read may be another job's, just begun.
      if (!traces.empty() && traces.back() == path) std::cerr << "whyoom: " << inert(error.what()) << '\n';
    }
  }
  return traces;
}

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::strchr("_./+-", letter) != nullptr;
  };
  if (std::ranges::all_of(text, is_plain)) return text.starts_with('-') ? "./" + text : text;
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

void print_verdict(const std::vector<fs::path>& traces) {
  const Report report = analyze(traces, {});
  const fs::path trace = fs::proximate(report.process.trace);
  std::cerr << "\nwhyoom: " << render_verdict(report, style_for(STDERR_FILENO)) << "\nMore: whyoom report "
            << inert(shell_word(trace)) << '\n';
}

class Run : public Command {
 public:
  Usage usage() override {
    return {
        "run",
        "Record a job, and say why it ran out of memory if it fails",
        {{"-o,--output", &output_, "DIR", "Folder for the traces (default: whyoom-traces)", false, {}, "WHYOOM_OUTPUT"},
         {"--cupti", &cupti_, "", "Also record, through CUPTI, calls that pass no wrapper"}},
        {"whyoom run -- python train.py --batch 64", "whyoom run -- torchrun --nproc-per-node 8 train.py"},
        &command_};
  }
  int run() override;

 private:
  std::string output_ = "whyoom-traces";
  bool cupti_ = false;
  std::vector<std::string> command_;
};

const Registered<Run> registered;

int Run::run() {
  if (command_.empty()) throw InputError("run needs a command, as in: whyoom run -- python train.py");
  if (command_[0].starts_with('-')) throw InputError("run has no option " + command_[0]);
  const fs::path folder = fs::absolute(output_);
  std::random_device random;
  const std::string run_id = fmt::format("{:08x}{:08x}", random(), random());
  preload_library();
  setenv("WHYOOM_OUTPUT", folder.c_str(), 1);
  setenv("WHYOOM_RUN_ID", run_id.c_str(), 1);
  if (cupti_) setenv("WHYOOM_CUPTI", "1", 1);

  const std::set<fs::path> older = traces_in(folder);
  const FinishedJob job = run_job(command_);
  try {
    const std::vector<fs::path> traces = finish_traces(folder, older, run_id, job);
    if (!traces.empty() && (job.status != 0 || job.signal != 0)) print_verdict(traces);
  } catch (const std::exception& error) {
    std::cerr << "whyoom: " << inert(error.what()) << '\n';
  }
  return end_as(job);
}

}  // namespace
}  // namespace whyoom::cli
