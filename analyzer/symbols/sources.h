#pragma once

#include <map>
#include <string>
#include <vector>

#include "analyzer/store/catalog.h"

namespace whyoom {

// The text of source lines: from the trace, else from files that have not changed since the job started.
class Sources {
 public:
  explicit Sources(const Catalog& catalog) : catalog_(catalog) {}

  // Empty when it is not known.
  std::string line(const Frame& frame);

 private:
  std::vector<std::string> read_lines(const Frame& frame) const;

  const Catalog& catalog_;
  std::map<std::string, std::vector<std::string>> files_;
};

}  // namespace whyoom
