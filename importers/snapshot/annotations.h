// The job's record_function ranges. They name no thread, so the one that began last stands for all.
#pragma once

#include "importers/snapshot/contents.h"

namespace whyoom::importers::snapshot {

class Annotations {
 public:
  explicit Annotations(const Contents& contents);

  // A text, or None.
  Value at(uint64_t unix_us) const;

 private:
  struct Change {
    uint64_t unix_us;
    Value innermost;
  };

  std::vector<Change> changes_;
};

}  // namespace whyoom::importers::snapshot
