// The settings that are worth a try, spelled for one pool.
#pragma once

#include "analyzer/whatif/replayer.h"

namespace whyoom {

struct Alternative {
  enum class Kind { kExpandable, kNotExpandable, kMaxSplit, kRounding, kUndo, kGrowth, kPreallocation, kCollection };

  Kind kind;
  Variant variant;
  std::string instruction;  // "Set A=b"
  std::map<std::string, std::string> environment;
};

// None of them is in force at `time`, and the pool's version has them all.
std::vector<Alternative> list_alternatives(const RecordedPool& pool, uint64_t time);

// Puts `word` among PyTorch's settings in force, and takes the keys in `without` out.
Alternative change_torch_settings(const RecordedPool& pool, uint64_t time, Alternative::Kind kind,
                                  const std::string& word, const std::vector<std::string>& without = {});

// NAME=value, as a shell takes it.
std::string assignment(const std::string& name, const std::string& value);

}  // namespace whyoom
