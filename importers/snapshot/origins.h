// Defines a site and a lane for each origin, when it is first used.
#pragma once

#include "importers/snapshot/contents.h"
#include "importers/trace_builder.h"

namespace whyoom::importers::snapshot {

class Origins {
 public:
  Origins(const Contents& contents, TraceBuilder& builder)
      : contents_(contents), builder_(builder), ids_(contents.origins.size()) {}

  uint32_t site(uint32_t origin);
  uint32_t lane(uint32_t origin);
  // For a block whose allocation has left the history.
  uint32_t forgotten_site();

  bool saw_python_frames() const { return saw_python_frames_; }
  // Where PyTorch is installed, as far as the frames so far show it.
  const std::string& framework_directory() const { return framework_directory_; }

 private:
  struct Ids {
    std::optional<uint32_t> site;
    std::optional<uint32_t> lane;
  };

  std::vector<NamedFrame> frames_of(const Origin& origin) const;

  const Contents& contents_;
  TraceBuilder& builder_;
  std::vector<Ids> ids_;
  bool saw_python_frames_ = false;
  std::string framework_directory_;
};

}  // namespace whyoom::importers::snapshot
