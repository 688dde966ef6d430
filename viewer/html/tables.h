// What many moments of a page share is written once, and named by its index.
#pragma once

#include <unordered_map>

#include "trace_format/hash_map.h"
#include "viewer/json/values.h"

namespace whyoom {

class Tables {
 public:
  size_t text(const std::string& text);
  // A holder: its name, its line and that line's callers.
  size_t holder(const Attribution& where);
  // The innermost node of a stack, in a tree whose root is 0.
  size_t stack(const Attribution& where);

  Json finish() &&;

 private:
  struct Table {
    std::unordered_map<std::string, size_t> indices;
    Json rows = Json::array();

    template <class Make>
    size_t add(const std::string& key, const Make& make) {
      const auto [entry, is_new] = indices.try_emplace(key, rows.size());
      if (is_new) rows.push_back(make());
      return entry->second;
    }
  };

  size_t frame(const Frame& frame);
  size_t child(size_t parent, size_t frame);

  Table texts_;
  Table frames_;
  Table holders_;
  TupleMap<2, size_t> children_;
  std::vector<size_t> parents_ = {0};
  std::vector<size_t> node_frames_ = {0};
};

}  // namespace whyoom
