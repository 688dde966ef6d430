// A place is a chain of Python lines, with its op. Sites are too fine to follow a loop by: one line gets new native
// stacks as the interpreter specialises it, and as sizes choose other kernels.
#pragma once

#include "analyzer/phases/role.h"
#include "analyzer/store/catalog.h"

namespace whyoom {

struct Place {
  uint32_t site = 0;  // the first one seen
  Role role = Role::kUnknown;
  bool compiled = false;  // part of a run of a graph or compiled function
  bool graph_op = false;  // has its role from its name, and no fixed turn within the run
};

struct PlacedSite {
  uint32_t place = 0;
  int32_t offset = 0;  // of the innermost Python instruction
};

struct PythonCall {
  std::string_view file;
  std::string_view function;
  uint32_t line = 0;
  int32_t offset = 0;
};

// Innermost first, through the site's origins. It reads no symbols, so it is cheap enough for every site.
std::vector<PythonCall> python_calls(const Catalog& catalog, uint32_t site);

class Places {
 public:
  explicit Places(const Catalog& catalog) : catalog_(&catalog) {}

  PlacedSite find(uint32_t site) {
    const auto known = by_site_.find(site);
    return known != by_site_.end() ? known->second : add(site);
  }
  const Place& operator[](uint32_t place) const { return places_[place]; }
  size_t size() const { return places_.size(); }
  const Catalog& catalog() const { return *catalog_; }

 private:
  PlacedSite add(uint32_t site);
  PlacedSite describe(uint32_t site);

  const Catalog* catalog_;
  std::vector<Place> places_;
  WordMap<PlacedSite> by_site_;
  TupleMap<2, PlacedSite> by_python_stack_;
  WordMap<uint32_t> by_lines_;
};

}  // namespace whyoom
