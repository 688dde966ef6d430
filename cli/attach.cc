#include <fmt/core.h>

#include <csignal>
#include <iostream>
#include <thread>

#include "analyzer/analyze.h"
#include "analyzer/store/seal.h"
#include "attach/control.h"
#include "attach/destination.h"
#include "attach/inject.h"
#include "attach/permission.h"
#include "cli/aftermath.h"
#include "cli/command.h"
#include "cli/lib.h"
#include "cli/output.h"
#include "cli/recording_options.h"
#include "trace_format/input_error.h"
#include "trace_format/shared_journal.h"
#include "viewer/text/terminal.h"
#include "viewer/wording/wording.h"

namespace whyoom::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using attach::Control;
using attach::Process;

constexpr char kDriver[] = "libcuda.so";

volatile sig_atomic_t interrupted = 0;

// A second Ctrl-C ends this command at once, which the job does not notice.
void catch_interruptions() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  const bool under_nohup = signal(SIGHUP, SIG_IGN) == SIG_IGN;
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (number != SIGHUP || !under_nohup) sigaction(number, &action, nullptr);
  }
  signal(SIGPIPE, SIG_IGN);
}

void say(const std::string& text) { std::cerr << "whyoom: " + inert(text) + '\n'; }

// People often name the launcher.
std::string workers_of(const Process& job) {
  std::string workers;
  for (const Process& child : job.descendants()) {
    if (child.has_mapped(kDriver)) workers += (workers.empty() ? "" : ", ") + child.title();
  }
  return workers.empty() ? "" : ". These processes under it have: " + workers;
}

Control wait_for_first_use(const Process& job) {
  say(fmt::format("{} runs under whyoom, but has not used CUDA memory itself{}. Waiting for it to.", job.title(),
                  workers_of(job)));
  while (interrupted == 0 && job.alive()) {
    if (std::optional<Control> control = Control::open(job)) return std::move(*control);
    std::this_thread::sleep_for(100ms);
  }
  throw InputError("it has not used CUDA memory");
}

Control connect(const Process& job) {
  if (job.suspended()) throw InputError("it is suspended. Resume it first");
  std::optional<Control> control = Control::open(job);
  // A journal without a control page is inherited. Such a child records only if it is told to, or says why it cannot.
  if (!control && job.has_mapped("libwhyoom") && !job.has_mapped(kJournalMappingPrefix)) return wait_for_first_use(job);
  if (!control && !job.has_mapped(kDriver)) throw InputError("it has not loaded CUDA" + workers_of(job));
  if (!control) {
    attach::load_library(job, library_path());
    control = Control::open(job);
  }
  if (!control) throw InputError("it has ended");
  return std::move(*control);
}

void check_is_waiting(const Control& control, const Process& job) {
  switch (control.status()) {
    case ControlPage::kWaiting:
      return;
    case ControlPage::kRecordedFromStart:
      throw InputError("it is being recorded already, to " + control.trace().string());
    case ControlPage::kAttached:
      throw InputError(fmt::format("whyoom is attached already, and writes {}. End that with `whyoom detach {}`",
                                   control.trace().string(), job.pid()));
    case ControlPage::kStopped:
      throw InputError("whyoom has stopped in it: " + control.problem());
    default:
      throw InputError("it has ended");
  }
}

class Attach : public Command {
 public:
  Usage usage() override {
    return {"attach",
            "Record a job that is already running, until Ctrl-C",
            {{"PID", &pid_, "PID", "The process that uses the GPU", true},
             recording_.output(),
             {"--duration", &duration_, "TIME", "Detach after this long, such as 60s or 5m; the job runs on"},
             recording_.max_size()},
            {"whyoom attach 4242 --duration 60s", "whyoom attach $(pgrep -nf train.py) -o traces"}};
  }

  int run() override {
    const std::optional<uint64_t> duration_us = duration_.empty() ? 0 : parse_duration(duration_);
    if (!duration_us || (*duration_us == 0 && !duration_.empty())) {
      throw InputError("--duration takes a time such as 60s or 5m, not " + duration_);
    }
    const uint64_t max_size = recording_.max_bytes();
    const Process job(*pid_);
    catch_interruptions();

    std::optional<Control> control;
    std::optional<attach::Destination> destination;
    fs::path trace;
    try {
      control = connect(job);
      check_is_waiting(*control, job);
      Descriptor journal = attach::open_contained_journal(job, control->journal_key());
      attach::act_as_owner(job);
      destination.emplace(job, recording_.folder(), control->temporary_folder(), std::move(journal));
      trace = control->attach(destination->folder_in_job(), max_size, *duration_us);
    } catch (const std::exception& error) {
      const std::string cause = job.alive() ? error.what() : "it has ended";
      const char* comfort = cause.starts_with("it has ended") ? "" : " The job runs on as before.";
      throw InputError(fmt::format("cannot attach to {}: {}.{}", job.title(), cause, comfort));
    }
    say(fmt::format("attached to {}. {} detaches; the job runs on.", job.title(),
                    duration_.empty() ? "Ctrl-C" : "Ctrl-C or the end of " + duration_));
    try {
      wait_until_over(*control, trace);
    } catch (const InputError& error) {
      if (control->in_use()) throw InputError(fmt::format("cannot detach from {}: {}", job.title(), error.what()));
    }
    finish(job, *control, *destination, trace);
    return 0;
  }

 private:
  static bool is_writing(const Control& control, const fs::path& trace) {
    return control.status() == ControlPage::kAttached && control.trace() == trace;
  }

  static void wait_until_over(Control& control, const fs::path& trace) {
    for (control.follow_renewal(); is_writing(control, trace) && control.in_use();) {
      control.wait_while(ControlPage::kAttached, interrupted != 0 ? 0ms : 500ms);
      control.follow_renewal();
      if (interrupted != 0 && is_writing(control, trace)) control.detach();
    }
  }

  static void finish(const Process& job, const Control& control, const attach::Destination& destination,
                     const fs::path& trace_in_job) {
    const bool died = is_writing(control, trace_in_job);
    const bool ended = died || control.status() == ControlPage::kExited;
    const fs::path trace = destination.collect(trace_in_job, died);
    if (control.status() == ControlPage::kStopped) {
      say("recording stopped early: " + control.problem());
    } else {
      if (ended && !control.problem().empty()) say("as it ended, the job reported: " + control.problem());
      seal_trace(trace, std::nullopt);
      say(ended ? job.title() + " has ended." : "detached from " + job.title() + ".");
    }
    if (ended) {
      if (const Report report = analyze({trace}, {}); report.failure) return print_verdict(report, {trace});
    }
    print("Next: " + report_command({trace}) + '\n');
  }

  std::optional<int> pid_;
  std::string duration_;
  RecordingOptions recording_;
};

const Registered<Attach> attach_registration;

}  // namespace
}  // namespace whyoom::cli
