#include "cli/progress_bar.h"

#include <unistd.h>

#include <condition_variable>
#include <iostream>
#include <thread>

#include "cli/output.h"
#include "trace_format/progress.h"

namespace whyoom::cli {
namespace {

using namespace std::chrono_literals;

std::jthread painter;

void paint(const std::stop_token& stop, const TextStyle& style) {
  constexpr int kWhole = 1000;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleeper;
  const auto stopped_within = [&](auto time) {
    return sleeper.wait_for(lock, stop, time, [&] { return stop.stop_requested(); });
  };
  if (stopped_within(1s)) return;
  do {
    const auto done = static_cast<int64_t>(progress::fraction * kWhole);
    const std::string label = fmt::format("reading {:>3}%", done * 100 / kWhole);
    std::cerr << '\r' + label + Page(style).bar(done, kWhole, label.size() + 1).text + "\x1b[K";
  } while (!stopped_within(100ms));
  std::cerr << "\r\x1b[K";
}

}  // namespace

void start_progress_bar() {
  // Only a terminal has a foreground, and a job in its background must not write over the prompt.
  if (takes_escape_codes(STDERR_FILENO) && tcgetpgrp(STDERR_FILENO) == getpgrp())
    painter = std::jthread(paint, style_for(STDERR_FILENO));
}

void stop_progress_bar() { painter = {}; }

}  // namespace whyoom::cli
