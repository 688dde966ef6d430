#include "cli/output_file.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <iostream>

#include "trace_format/chunk_writer.h"
#include "trace_format/input_error.h"

namespace whyoom::cli {
namespace {

namespace fs = std::filesystem;

std::atomic<const char*> unfinished;

void remove_draft_and_die(int number) {
  if (const char* draft = unfinished) unlink(draft);
  signal(number, SIG_DFL);
  raise(number);
}

void refuse_to_destroy(const fs::path& path, const OutputKind& kind, const std::vector<fs::path>& inputs) {
  std::error_code absent;
  for (const fs::path& input : inputs) {
    if (fs::equivalent(path, input == "-" ? "/dev/stdin" : input, absent))
      throw InputError(path.string() + " is an input; choose another name for the output");
  }
  std::string start(1024, 0);
  start.resize(std::ifstream(path).read(start.data(), std::ssize(start)).gcount());
  if (start.starts_with(kTraceMagic))
    throw InputError(path.string() + " is a trace; choose another name for the output");
  const bool named_so = kind.suffix != nullptr && fs::canonical(path).native().ends_with(kind.suffix);
  if (!fs::is_empty(path) && !named_so && !kind.starts_as(start)) {
    throw InputError(path.string() + " exists, and is not " + kind.name +
                     " that whyoom wrote; choose another name for the output");
  }
}

}  // namespace

const OutputKind kPageOutput{"a page", ".html", [](std::string_view start) {
                               return start.starts_with("<!doctype html>") &&
                                      start.find("<title>whyoom</title>") != std::string_view::npos;
                             }};

OutputFile::OutputFile(const fs::path& path, const OutputKind& kind, const std::vector<fs::path>& inputs)
    : path_(path) {
  if (path == "-") return;
  std::error_code error;
  if (fs::is_regular_file(path, error)) {
    refuse_to_destroy(path, kind, inputs);
  } else if (fs::exists(path, error)) {
    file_.open(path, std::ios::binary);
    if (!file_) fail();
    return;
  }
  target_ = fs::weakly_canonical(fs::absolute(path), error);
  errno = error.value();
  std::string draft = target_.parent_path() / ".whyoom-XXXXXX";
  const int descriptor = error ? -1 : mkstemp(draft.data());
  if (descriptor < 0) fail();
  close(descriptor);
  draft_ = std::move(draft);
  unfinished = draft_.c_str();
  for (const int number : {SIGHUP, SIGINT, SIGTERM, SIGXFSZ}) {
    if (signal(number, remove_draft_and_die) == SIG_IGN) signal(number, SIG_IGN);
  }
  file_.open(draft_, std::ios::binary);
}

OutputFile::~OutputFile() {
  if (const char* draft = unfinished.exchange(nullptr)) unlink(draft);
}

std::ostream& OutputFile::stream() { return path_ == "-" ? std::cout : file_; }

void OutputFile::commit() {
  if (file_.is_open()) file_.close();
  if (!stream().flush()) fail();
  if (!draft_.empty() && rename(draft_.c_str(), target_.c_str()) != 0) fail();
  unfinished = nullptr;
}

void OutputFile::fail() const { throw InputError(path_.string() + " could not be written: " + std::strerror(errno)); }

}  // namespace whyoom::cli
