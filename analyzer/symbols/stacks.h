// Turns a site into one merged stack, and finds the user's own line in it.
#pragma once

#include <set>
#include <span>
#include <unordered_map>

#include "analyzer/symbols/elf_symbols.h"
#include "analyzer/symbols/packages.h"
#include "analyzer/symbols/sources.h"

namespace whyoom {

// Equal for frames that a user would call the same line.
using LineKey = std::pair<std::string, uint64_t>;
LineKey line_key(const Frame& frame);
LineKey line_key(const Attribution& where);

// The same, with the ops of a graph kept apart.
using HolderKey = std::pair<LineKey, std::string>;
HolderKey holder_key(const Attribution& where);

// The same without the folder, because each host may have its own copy of the code.
HolderKey portable_key(const Attribution& where);

class Stacks {
 public:
  explicit Stacks(const Catalog& catalog);

  // Names the frames of many sites in one pass over each file. Optional, but far faster than one site at a time.
  void prepare(std::span<const uint32_t> sites);
  const Attribution& operator[](uint32_t site);
  Attribution with_source(uint32_t site);
  std::optional<Frame> line_with_source(uint32_t site);
  // What known packages' frames and ops show of a site.
  uint32_t marks(uint32_t site);
  // Of all the code that has allocated.
  struct JobCode {
    uint32_t marks = 0;
    std::vector<const Framework*> frameworks;  // in the order of known_frameworks()
  };
  const JobCode& job_code();

  // Notes that let the trace be read where its files are not.
  std::vector<trace::Note> export_names();
  std::vector<Message> problems() const;

 private:
  struct PythonFrame {
    Frame frame;
    bool entry;
  };

  std::vector<const trace::Site*> with_origins(uint32_t site) const;
  std::vector<Frame> native_frames(uint32_t module, uint64_t offset);
  std::vector<PythonFrame> python_frames(uint32_t stack) const;
  void append_merged(const trace::Site& site, std::vector<Frame>& frames);
  std::vector<Frame> users_frames(const std::vector<Frame>& stack);
  bool is_users(const Frame& frame);

  const Catalog& catalog_;
  Sources sources_;
  Packages packages_;
  std::map<uint32_t, NamedOffsets> names_;  // by module
  std::map<uint32_t, Message> unreadable_;
  std::unordered_map<uint32_t, uint32_t> marks_;
  std::optional<JobCode> job_code_;
  std::unordered_map<uint32_t, Attribution> resolved_;
};

}  // namespace whyoom
