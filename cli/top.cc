#include "viewer/text/top.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <charconv>
#include <thread>

#include "analyzer/parallel.h"
#include "analyzer/store/inputs.h"
#include "attach/control.h"
#include "cli/output.h"
#include "cli/selection.h"
#include "viewer/wording/wording.h"

namespace whyoom::cli {
namespace {

namespace fs = std::filesystem;

// A process, and the trace that it is writing.
struct Watched {
  explicit Watched(const fs::path& trace) : monitor(trace) {}

  Monitor monitor;
  ProcessNow now;
};

std::optional<pid_t> as_pid(std::string_view text) {
  pid_t pid = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), pid);
  return error == std::errc() && rest == text.end() && pid > 0 ? std::optional(pid) : std::nullopt;
}

// A launcher stands for the processes that it has started.
std::vector<fs::path> traces_of(const attach::Process& job) {
  std::vector<attach::Process> processes = job.descendants();
  processes.push_back(job);
  std::vector<fs::path> traces;
  for (const attach::Process& process : processes) {
    if (std::optional<fs::path> trace = attach::current_trace(process.pid())) traces.push_back(std::move(*trace));
  }
  return traces;
}

// What needs attention first: a refusal, then the nearest failure, then the most memory.
auto urgency(const ProcessNow& now, const DeviceNow& device) {
  const std::optional<Growth>& growth = device.growth;
  return std::tuple(now.unanswered && now.unanswered->device == device.figures.device, device.figures.device != kHost,
                    growth && growth->steps_left && !now.ended ? ~(*growth->steps_left * growth->step_us) : 0,
                    device.figures.main().current.requested);
}

// Redraws in place on a terminal that can, with as many lines as it holds.
void show(std::string frame, bool first, bool last) {
  winsize size{};
  if (!takes_escape_codes(STDOUT_FILENO) || ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || (first && last)) {
    return print(first ? frame : "\n" + frame);
  }
  int lines = 0;
  const auto end = std::ranges::find_if(frame, [&](char letter) { return letter == '\n' && ++lines == size.ws_row; });
  if (!last) frame.erase(end, frame.end());
  print("\x1b[H\x1b[J" + frame);
}

class Top : public Command {
 public:
  Usage usage() override {
    return {"top",
            "Watch a recorded job's memory, its growth and the time left",
            {{"JOB", &target_, "PID|PATH", "A process, a folder of traces, or a trace", true},
             selection_.device(),
             selection_.rank(),
             {"--interval", &interval_, "TIME", "Time between updates (default: 2s)"},
             {"-n,--count", &count_, "N", "Stop after this many updates (default: when the job ends)"}},
            {"whyoom top 12345", "whyoom top whyoom-traces --rank 3", "whyoom top whyoom-traces -n 1"}};
  }

  int run() override {
    const std::optional<uint64_t> interval = parse_duration(interval_);
    if (interval.value_or(0) == 0) throw InputError("--interval takes a time such as 2s, not '" + interval_ + "'");
    if (count_ == 0) throw InputError("--count must be at least 1");
    if (const std::optional<pid_t> pid = as_pid(target_)) job_.emplace(*pid);
    for (uint32_t update = 1;; ++update) {
      find_traces();
      const bool last = look(update == count_) || update == count_;
      show(draw(last), update == 1, last);
      if (last) return 0;
      std::this_thread::sleep_for(std::chrono::microseconds(*interval));
    }
  }

 private:
  void find_traces() {
    std::vector<fs::path> traces{target_};
    if (job_) {
      traces = traces_of(*job_);
      if (traces.empty() && watched_.empty()) {
        throw InputError(
            fmt::format("{} is not being recorded; start that with: whyoom attach {}", job_->title(), job_->pid()));
      }
    } else if (fs::is_directory(target_)) {
      traces = list_traces(target_);
      // A job writes its first chunk a moment after it makes the file.
      if (traces == listed_ || std::ranges::any_of(traces, is_being_made)) return;
      listed_ = traces;
      std::vector<Message> notes;
      try {
        if (!traces.empty()) traces = expand_inputs({target_}, notes);
      } catch (const NothingRecorded&) {
        traces.clear();
      }
      std::erase_if(watched_, [&](const auto& entry) { return std::ranges::count(traces, entry.first) == 0; });
    }
    for (const fs::path& trace : traces) watched_.try_emplace(trace, trace);
  }

  static bool is_being_made(const fs::path& trace) {
    return fs::is_empty(trace) &&
           fs::file_time_type::clock::now() - fs::last_write_time(trace) < std::chrono::seconds(2);
  }

  // Returns whether every process has ended.
  bool look(bool last) {
    std::vector<Watched*> running;
    for (auto& [trace, watched] : watched_) {
      if (!watched.now.ended) running.push_back(&watched);
    }
    for_each_in_parallel(running.size(), [&](size_t index) {
      Watched& watched = *running[index];
      const trace::Process& process = watched.monitor.process();
      const bool gone = job_ ? !job_->alive() : attach::has_ended_here(process.host(), process.pid());
      watched.now = watched.monitor.look(last || gone);
      watched.now.ended |= gone;
    });
    return !watched_.empty() && std::ranges::all_of(running, [](const Watched* watched) { return watched->now.ended; });
  }

  std::string draw(bool last) {
    const ReportOptions options = selection_.options();
    std::vector<Watched*> by_rank;
    by_rank.reserve(watched_.size());
    for (auto& [trace, watched] : watched_) by_rank.push_back(&watched);
    std::ranges::stable_sort(by_rank, {}, [](const Watched* watched) { return watched->now.process.rank; });
    TopView view;
    Watched* shown = nullptr;
    for (Watched* watched : by_rank) {
      const ProcessNow& now = watched->now;
      view.processes.push_back(&now);
      for (const DeviceNow& device : now.devices) {
        if (options.rank.value_or(now.process.rank) != now.process.rank) continue;
        if (options.device.value_or(device.figures.device) != device.figures.device) continue;
        if (shown != nullptr && urgency(now, device) <= urgency(*view.process, *view.device)) continue;
        shown = watched;
        view.process = &now;
        view.device = &device;
      }
    }
    if (shown != nullptr) view.holders = shown->monitor.holders(view.device->figures.device);
    if (shown == nullptr && last && (options.rank || options.device)) {
      throw InputError(target_ + ": no process of that rank has used that GPU");
    }
    return render_top(view, style_for(STDOUT_FILENO));
  }

  std::string target_;
  std::string interval_ = "2s";
  std::optional<uint32_t> count_;
  Selection selection_;
  std::optional<attach::Process> job_;
  std::vector<fs::path> listed_;
  std::map<fs::path, Watched> watched_;
};

const Registered<Top> top_registration;

}  // namespace
}  // namespace whyoom::cli
