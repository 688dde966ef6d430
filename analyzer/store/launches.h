// Which processes belong to one job. docs/clusters.md gives the rules.
#pragma once

#include <span>

#include "analyzer/store/catalog.h"

namespace whyoom {

struct Lifespan {
  trace::Process process;
  uint64_t last_unix_us = 0;

  uint64_t since() const { return std::max(process.launch_unix_us(), process.attach_unix_us()); }
};

// The indices of the run that the first of `spans` belongs to. They are newest first.
std::vector<size_t> find_run(std::span<const Lifespan> spans);

// Some launchers pass the rank as an argument, so that their workers all seem to have one rank. If these are such
// workers, returns their indices in the order in which they started, and their launcher's last.
std::vector<size_t> order_unranked_workers(std::span<const Lifespan> spans);

}  // namespace whyoom
