#include "importers/open.h"

#include <fmt/core.h>

#include <algorithm>

#include "importers/core/core.h"
#include "importers/gpu_core/gpu_core.h"
#include "importers/input.h"
#include "importers/logs/log.h"
#include "importers/logs/pattern.h"
#include "importers/snapshot/snapshot.h"

namespace whyoom::importers {
namespace {

namespace fs = std::filesystem;
using Kind = Input::Kind;
using Inputs = std::vector<std::shared_ptr<Input>>;

// rank3.log, or torchrun's attempt_0/3/stderr.log
std::optional<uint32_t> rank_in(const fs::path& path) {
  static const logs::Pattern in_name(R"((?i)rank[-_.]?(\d{1,7}))");
  static const logs::Pattern in_folder(R"((?:^|/)(?:attempt_\d+/|rank[-_.]?)(\d{1,7})$)");
  uint32_t rank = 0;
  const bool found = RE2::PartialMatch(path.filename().string(), in_name, &rank) ||
                     RE2::PartialMatch(path.parent_path().string(), in_folder, &rank);
  return found ? std::optional(rank) : std::nullopt;
}

std::vector<ProcessLog> read_logs(const Inputs& inputs) {
  std::vector<ProcessLog> all;
  for (const auto& input : inputs) {
    std::vector<ProcessLog> logs = read_log(*input->open_bytes());
    const std::optional<uint32_t> rank = rank_in(input->path());
    if (logs.empty() && rank) logs.emplace_back().path = input->path();
    for (ProcessLog& log : logs) {
      if (!log.writer.rank) log.writer.rank = rank;
      all.push_back(std::move(log));
    }
  }
  return all;
}

// One of several inputs that each hold a process's blocks.
struct Process {
  std::shared_ptr<Input> input;
  std::optional<uint32_t> rank;  // for a snapshot, which does not know its own
  Inputs gpu_cores;

  std::unique_ptr<TraceFile> open() const {
    if (input->kind() == Kind::kTrace) return input->open_trace();
    if (input->kind() == Kind::kCore) return import_core(*input->open_bytes());
    if (input->kind() == Kind::kGpuCore) return import_gpu_core(*input->open_bytes(), {});
    return import_snapshot(*input->open_bytes());
  }
};

// The driver puts the pid in a dump's name: core_TIME_HOST_PID.nvcudmp
Process& owner_of(const Input& gpu_core, std::vector<Process>& processes) {
  if (processes.size() == 1) return processes.front();
  const std::string name = gpu_core.path().filename();
  for (Process& process : processes) {
    const logs::Pattern pid(fmt::format(R"((?:^|\D){}(?:\D|$))", process.open()->process().pid()));
    if (process.input->kind() != Kind::kSnapshot && RE2::PartialMatch(name, pid)) return process;
  }
  throw InputError(fmt::format("{}: its name has the pid of none of the {} processes; name only its own trace",
                               gpu_core.path().string(), processes.size()));
}

TraceOpener joined(Process process, std::shared_ptr<const std::vector<ProcessLog>> logs, bool alone) {
  return [process = std::move(process), logs = std::move(logs), alone] {
    std::unique_ptr<TraceFile> file = process.open();
    trace::Process self = file->process();
    self.clear_journal_path();
    self.clear_journal_key();
    self.set_rank(process.rank.value_or(self.rank()));
    if (process.rank) file->append(TraceBuilder(self).finish(file->path()));
    if (logs) file = join_log(std::move(file), self, *logs, alone);
    for (const auto& gpu_core : process.gpu_cores) file->append(import_gpu_core(*gpu_core->open_bytes(), self));
    return file;
  };
}

std::vector<TraceOpener> open_logs(const Inputs& inputs, std::vector<ProcessLog> logs) {
  if (std::ranges::none_of(logs, &ProcessLog::has_findings)) {
    throw InputError(fmt::format("{}: not a whyoom trace, and no message about GPU memory is in it{}",
                                 inputs.front()->path().string(), inputs.size() > 1 ? " or in the other files" : ""));
  }
  std::vector<TraceOpener> openers;
  const bool unranked = std::ranges::none_of(logs, [](const ProcessLog& log) { return log.writer.rank.has_value(); });
  for (ProcessLog& log : logs) {
    if (unranked) log.writer.rank = openers.size();
    openers.emplace_back([log = std::make_shared<ProcessLog>(std::move(log))] { return import_log(*log); });
  }
  return openers;
}

}  // namespace

std::vector<TraceOpener> open_inputs(const std::vector<fs::path>& files) {
  std::vector<Process> processes;
  Inputs log_files;
  Inputs gpu_cores;
  for (const fs::path& path : files) {
    auto input = std::make_shared<Input>(path, files.size() > 1);
    if (input->kind() == Kind::kLog || input->kind() == Kind::kGpuCore) {
      (input->kind() == Kind::kLog ? log_files : gpu_cores).push_back(std::move(input));
    } else {
      processes.push_back({std::move(input)});
    }
  }
  const bool has_blocks = !processes.empty();
  for (const auto& gpu_core : gpu_cores) {
    if (has_blocks) {
      owner_of(*gpu_core, processes).gpu_cores.push_back(gpu_core);
    } else {
      processes.push_back({gpu_core});
    }
  }
  if (processes.empty() && !log_files.empty()) return open_logs(log_files, read_logs(log_files));

  const auto logs = log_files.empty() ? nullptr : std::make_shared<const std::vector<ProcessLog>>(read_logs(log_files));
  std::vector<TraceOpener> openers;
  for (Process& process : processes) {
    if (process.input->kind() == Kind::kSnapshot) {
      process.rank = rank_in(process.input->path());
      if (!process.rank && processes.size() > 1) process.rank = openers.size();
    }
    openers.push_back(joined(std::move(process), logs, processes.size() == 1));
  }
  return openers;
}

}  // namespace whyoom::importers
