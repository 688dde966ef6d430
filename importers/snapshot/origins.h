// Defines a site and a lane for each origin, when it is first used.
#pragma once

#include "importers/snapshot/annotations.h"
#include "importers/trace_builder.h"
#include "trace_format/hash_map.h"

namespace whyoom::importers::snapshot {

class Origins {
 public:
  Origins(const Contents& contents, TraceBuilder& builder)
      : contents_(contents), builder_(builder), annotations_(contents), lanes_(contents.origins.size()) {}

  // `unix_us` finds the annotation that was open.
  uint32_t site(uint32_t origin, uint64_t unix_us = 0);
  uint32_t lane(uint32_t origin);

  bool saw_python_frames() const { return saw_python_frames_; }
  // Where PyTorch is installed, as far as the frames so far show it.
  std::string framework_directory() const;

 private:
  uint32_t define_site(const Origin& origin, Value annotation);

  const Contents& contents_;
  TraceBuilder& builder_;
  const Annotations annotations_;
  TupleMap<2, uint32_t> sites_;  // by origin and annotation
  std::vector<std::optional<uint32_t>> lanes_;
  bool saw_python_frames_ = false;
};

}  // namespace whyoom::importers::snapshot
