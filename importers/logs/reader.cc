#include "importers/logs/reader.h"

#include <fmt/core.h>

#include <algorithm>

#include "importers/logs/process_text.h"

namespace whyoom::importers::logs {
namespace {

constexpr size_t kMostProcesses = 1 << 16;
constexpr size_t kMostChunks = 1 << 22;
constexpr int kMostEscapeLayers = 3;
constexpr size_t kNarrowestWrap = 30;

class Reader final : public LineSink {
 public:
  explicit Reader(const std::filesystem::path& path) : path_(path) {}

  void on_line(std::string_view line, bool whole) override {
    same_line_ = nullptr;
    add_escaped(line, whole, kMostEscapeLayers);
  }
  void on_skip(size_t bytes) override {
    skipped_ += bytes;
    wrapping_ = nullptr;
  }

  std::vector<ProcessLog> finish() && {
    std::vector<ProcessLog> logs;
    for (auto& [key, process] : processes_) {
      ProcessLog log = std::move(process).finish(skipped_);
      log.path = path_;
      if (log.has_findings() || log.writer.is_surely_a_rank) logs.push_back(std::move(log));
    }
    return without_echoes(std::move(logs));
  }

 private:
  void add_escaped(std::string_view line, bool whole, int layers) {
    if (layers == 0 || !is_escaped(line)) return add_plain(line, whole);
    const std::string text = unescape(line);
    for (size_t start = 0; start < text.size();) {
      const size_t end = std::min(text.find('\n', start), text.size());
      add_escaped(std::string_view(text).substr(start, end - start), whole || end < text.size(), layers - 1);
      start = end + 1;
    }
  }

  void add_plain(std::string_view raw, bool whole) {
    remove_colours(clean_ = raw);
    Line line = split_prefixes(clean_);
    // The rest of a wrapped line has no prefix of its own.
    const bool continues = wrapping_ != nullptr && !line.has_prefix && !line.text.starts_with("Traceback");
    ProcessText& process = same_line_ != nullptr && !line.has_prefix ? *same_line_
                           : continues                               ? *wrapping_
                                                                     : process_of(line.writer);
    same_line_ = &process;
    process.add_line(line.text, whole, ++position_, skipped_);
    wrapping_ = clean_.size() >= kNarrowestWrap ? &process : nullptr;
  }

  ProcessText& process_of(const Writer& writer) {
    if (const auto known = processes_.find(writer.key); known != processes_.end()) return known->second;
    if (processes_.size() == kMostProcesses)
      throw InputError(fmt::format("{}: the log has lines of more than 65,536 processes", path_.string()));
    return processes_.try_emplace(writer.key, writer, chunk_budget_).first->second;
  }

  // A process prints some lines without its innermost prefix, and a launcher repeats its ranks' errors. So lines with
  // fewer prefixes count as a process only if they tell more. `logs` is in the order of its keys.
  static std::vector<ProcessLog> without_echoes(std::vector<ProcessLog> logs) {
    const auto worth = [](const ProcessLog& log) {
      return std::tuple(log.failure ? log.failure->evidence : Evidence::kHarmless, log.failure && log.failure->request,
                        log.has_findings());
    };
    std::vector<ProcessLog> kept;
    for (auto log = logs.begin(); log != logs.end(); ++log) {
      const auto end = std::find_if(
          log + 1, logs.end(), [&](const ProcessLog& other) { return !other.writer.key.starts_with(log->writer.key); });
      if (std::none_of(log + 1, end, [&](const ProcessLog& inner) { return worth(inner) >= worth(*log); }))
        kept.push_back(std::move(*log));
    }
    return kept;
  }

  const std::filesystem::path& path_;
  size_t chunk_budget_ = kMostChunks;
  std::map<std::string, ProcessText> processes_;
  ProcessText* wrapping_ = nullptr;
  ProcessText* same_line_ = nullptr;  // a prefix goes for all the lines of the escaped text after it
  std::string clean_;
  uint64_t position_ = 0;
  uint64_t skipped_ = 0;
};

}  // namespace

std::vector<ProcessLog> read_processes(const std::filesystem::path& path, const ReadBytes& read) {
  Reader reader(path);
  read_passages(read, reader);
  return std::move(reader).finish();
}

}  // namespace whyoom::importers::logs
