#include "importers/snapshot/annotations.h"

#include <algorithm>

namespace whyoom::importers::snapshot {

Annotations::Annotations(const Contents& contents) {
  constexpr size_t kDeepest = 64;
  const pickle::Store& store = contents.store;
  std::vector<Value> marks(store.list(contents.annotations).begin(), store.list(contents.annotations).end());
  const auto time_of = [&](Value mark) { return store.find(mark, "time_us").count(); };
  if (!std::ranges::is_sorted(marks, {}, time_of)) std::ranges::stable_sort(marks, {}, time_of);
  std::vector<Value> open;
  for (const Value mark : marks) {
    const Value name = store.find(mark, "name");
    // Each has a number of its own, so no two steps would share a site.
    if (store.text(name).starts_with("ProfilerStep#")) continue;
    if (store.text(store.find(mark, "stage")) == "START") {
      if (open.size() == kDeepest) open.erase(open.begin());
      open.push_back(name);
    } else if (const auto start = std::find(open.rbegin(), open.rend(), name); start != open.rend()) {
      open.erase(std::prev(start.base()));
    }
    changes_.push_back({time_of(mark), open.empty() ? Value() : open.back()});
  }
}

Value Annotations::at(uint64_t unix_us) const {
  const auto later = std::ranges::upper_bound(changes_, unix_us, {}, &Change::unix_us);
  return later != changes_.begin() ? std::prev(later)->innermost : Value();
}

}  // namespace whyoom::importers::snapshot
