// A place is a chain of Python lines, with its op. Sites are too fine to follow a loop by: one line gets new native
// stacks as the interpreter specialises it, and as sizes choose other kernels.
#pragma once

#include "analyzer/store/catalog.h"
#include "analyzer/symbols/packages.h"
#include "trace_format/event.h"
#include "trace_format/hash_map.h"

namespace whyoom {

struct Place {
  uint32_t site = 0;  // the first one seen
  Role role = Role::kUnknown;
  bool compiled = false;    // part of a run of a graph or compiled function
  bool graph_op = false;    // has its role from its name, and no fixed turn within the run
  bool constructs = false;  // its innermost line outside a framework is in a constructor
  uint32_t marks = 0;       // of its innermost frame
  uint32_t work = 0;        // equal for places that run the same code, wherever that was called from
  uint64_t caller = 0;      // of a model's place: a hash of the function that called the model
  uint32_t caller_line = 0;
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

// Whether the two stacks part at different lines of one function, or cannot be compared.
bool part_in_one_function(const Catalog& catalog, uint32_t site, uint32_t other);
// The same, and `site` has the earlier line.
bool is_above(const Catalog& catalog, uint32_t site, uint32_t other);

class Places {
 public:
  explicit Places(const Catalog& catalog) : catalog_(&catalog), packages_(catalog, false) {}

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
  void read_frames(const std::vector<PythonCall>& calls, Place& place);

  const Catalog* catalog_;
  Packages packages_;
  std::vector<Place> places_;
  WordMap<PlacedSite> by_site_;
  TupleMap<2, PlacedSite> by_python_stack_;
  WordMap<uint32_t> by_lines_;
  WordMap<uint32_t> works_;
};

}  // namespace whyoom
