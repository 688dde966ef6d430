#include "analyzer/phases/places.h"

#include <algorithm>
#include <utility>

#include "analyzer/symbols/python_lines.h"

namespace whyoom {
namespace {

constexpr int kMostOrigins = 8;
constexpr size_t kFramesOfWork = 8;

uint64_t hash_text(uint64_t hash, std::string_view text) { return mix_hash(hash, std::hash<std::string_view>()(text)); }

// The lines at which two stacks part, if they do so within one function.
std::optional<std::pair<uint32_t, uint32_t>> find_parting(const std::vector<PythonCall>& a,
                                                          const std::vector<PythonCall>& b) {
  const auto same_function = [](const PythonCall& x, const PythonCall& y) {
    return x.file == y.file && x.function == y.function;
  };
  const auto [in_a, in_b] = std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend(),
                                          [&](auto& x, auto& y) { return x.line == y.line && same_function(x, y); });
  if (in_a == a.rend() || in_b == b.rend() || !same_function(*in_a, *in_b)) return std::nullopt;
  return std::pair(in_a->line, in_b->line);
}

}  // namespace

std::vector<PythonCall> python_calls(const Catalog& catalog, uint32_t site) {
  std::vector<PythonCall> calls;
  for (int depth = 0; site != 0 && depth < kMostOrigins; ++depth) {
    const trace::Site& link = catalog.sites[site];
    const trace::PythonStack& stack = catalog.python_stacks[link.python_stack()];
    for (int index = 0; index < std::min(stack.code_size(), stack.offset_size()); ++index) {
      const trace::PythonCode& code = catalog.python_code[stack.code(index)];
      const uint32_t line = python_line(code.python_minor(), code.first_line(), code.line_table(), stack.offset(index));
      calls.push_back({code.file(), code.name(), line, stack.offset(index)});
    }
    const trace::NamedStack& named = catalog.named_stacks[link.named_stack()];
    const int count = std::min({named.function_size(), named.file_size(), named.line_size(), named.is_native_size()});
    for (int index = 0; index < count; ++index) {
      if (!named.is_native(index)) calls.push_back({named.file(index), named.function(index), named.line(index)});
    }
    site = link.origin();
  }
  return calls;
}

PlacedSite Places::add(uint32_t site) {
  const trace::Site& definition = catalog_->sites[site];
  if (definition.python_stack() == 0 && definition.origin() == 0) return by_site_[site] = describe(site);
  const std::array<uint64_t, 2> key = {uint64_t{definition.python_stack()} << 32 | definition.origin(),
                                       uint64_t{definition.named_stack()} << 32 | definition.label()};
  const auto known = by_python_stack_.find(key);
  return by_site_[site] = known != by_python_stack_.end() ? known->second : by_python_stack_[key] = describe(site);
}

// The innermost role wins, except that a forward pass repeated for a backward one belongs to that, and an optimizer's
// variables are not the model's.
void Places::read_frames(const std::vector<PythonCall>& calls, Place& place) {
  bool left_framework = false;
  for (const PythonCall& call : calls) {
    Meaning shown = packages_.meaning(call.file, call.function);
    if (&call == &calls.front()) place.marks = shown.marks;
    if (&call == &calls.back() && (shown.marks & kStartsBackward) != 0) shown.role = Role::kBackward;
    if (left_framework && (shown.marks & kRunsClosure) != 0) shown.role = Role::kPlain;
    const Packages::File& file = packages_[call.file];
    if (file.owner != Owner::kStandard && (file.framework == nullptr || file.framework->allocator == nullptr) &&
        !std::exchange(left_framework, true)) {
      place.constructs = call.function == "__init__";
    }
    if (shown.role == Role::kModel) {
      place.caller = 0;
    } else if (place.caller == 0 && (file.framework == nullptr || file.framework->allocator == nullptr)) {
      place.caller = hash_text(hash_text(1, call.file), call.function);
      place.caller_line = call.line;
    }
    const bool makes_slots = place.role == Role::kWeights && shown.role == Role::kOptimizer;
    if (place.role == Role::kUnknown || makes_slots || shown.role == Role::kBackward) place.role = shown.role;
  }
  if (place.role == Role::kUnknown) place.role = Role::kPlain;
}

PlacedSite Places::describe(uint32_t site) {
  const trace::Site& definition = catalog_->sites[site];
  const trace::Label& label = catalog_->labels[definition.label()];
  const std::vector<PythonCall> calls = python_calls(*catalog_, site);
  Place place{.site = site, .compiled = !label.function().empty()};
  read_frames(calls, place);
  const bool in_graph = !label.op().empty() && (definition.python_stack() == 0 || place.compiled);
  if (in_graph && (place.role == Role::kPlain || place.role == Role::kModel)) {
    const Meaning op = meaning_of_op(label.op());
    place.role = op.role != Role::kUnknown || (op.marks & kCopiesIn) != 0 ? op.role : Role::kModel;
    place.compiled = place.graph_op = true;
  } else if (label.placeholder() == kNoPythonStack) {
    // In a snapshot, only the autograd engine's threads have none.
    place.role = Role::kBackward;
  } else if (!label.placeholder().empty() || (calls.empty() && definition.native_stack() == 0)) {
    place.role = Role::kUnknown;
  }
  uint64_t lines = hash_text(hash_text(calls.empty() ? site : 0, label.op()), label.function());
  uint64_t work = lines;
  lines = mix_hash(mix_hash(lines, definition.origin() != 0 ? 1 : 0), static_cast<uint64_t>(place.role));
  size_t frames = 0;
  size_t users = 0;
  for (const PythonCall& call : calls) {
    if ((packages_.meaning(call.file, call.function).marks & kDispatches) != 0) continue;
    lines = mix_hash(hash_text(lines, call.file), call.line);
    // The work is the user's own line and what it calls, in whichever function called that line's.
    if (++frames > kFramesOfWork || users == 2) continue;
    if (users == 0) work = mix_hash(hash_text(work, call.file), call.line);
    if (packages_[call.file].owner == Owner::kUser && ++users == 2) work = hash_text(work, call.function);
  }
  place.work = works_.try_emplace(work, works_.size()).first->second;
  const auto [entry, is_new] = by_lines_.try_emplace(lines, places_.size());
  if (is_new) places_.push_back(place);
  return {entry->second, calls.empty() ? 0 : calls.front().offset};
}

bool part_in_one_function(const Catalog& catalog, uint32_t site, uint32_t other) {
  const std::vector<PythonCall> a = python_calls(catalog, site);
  const std::vector<PythonCall> b = python_calls(catalog, other);
  return a.empty() || b.empty() || find_parting(a, b);
}

bool is_above(const Catalog& catalog, uint32_t site, uint32_t other) {
  const auto lines = find_parting(python_calls(catalog, site), python_calls(catalog, other));
  return lines && lines->first < lines->second;
}

}  // namespace whyoom
