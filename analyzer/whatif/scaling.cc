#include "analyzer/whatif/scaling.h"

#include <algorithm>
#include <cmath>

namespace whyoom {
namespace {

// Steps repeat, so later requests are known by their sizes.
constexpr size_t kTurnsKept = 4096;

bool is_request(const PoolStep& step) {
  return step.kind == PoolStep::Kind::kAllocate || step.kind == PoolStep::Kind::kFailure;
}

// The batch size is often an edit to the script, so lines and folders are left out where the function is enough.
std::string name_path(const Attribution& where) {
  std::string name = where.op + '\n' + where.autograd_node;
  for (const Frame& frame : where.stack) {
    if (frame.is_python()) name += '\n' + frame.function + ':' + std::to_string(frame.users ? 0 : frame.line);
  }
  return name;
}

}  // namespace

Scaling::Scaling(const RecordedPool& other, Stacks& other_stacks, uint64_t other_batch, Stacks& stacks, uint64_t batch)
    : stacks_(stacks), batch_(static_cast<double>(batch)), other_batch_(static_cast<double>(other_batch)) {
  WordMap<uint32_t> by_site;
  stream_steps(other, [&](Batch& steps) {
    const std::vector<uint32_t> paths = paths_of(steps, other_stacks, by_site);
    auto path = paths.begin();
    for (const PoolStep& step : steps.steps) {
      if (!is_request(step)) continue;
      std::vector<uint64_t>& sizes = paths_[*path++].other_sizes;
      if (sizes.size() < kTurnsKept) sizes.push_back(step.bytes);
    }
    return true;
  });
}

std::vector<uint32_t> Scaling::paths_of(const Batch& batch, Stacks& stacks, WordMap<uint32_t>& by_site) {
  std::vector<uint32_t> unseen;
  for (const PoolStep& step : batch.steps) {
    if (is_request(step) && by_site.try_emplace(step.site).second) unseen.push_back(step.site);
  }
  stacks.prepare(unseen);
  for (const uint32_t site : unseen) {
    by_site[site] = path_numbers_.try_emplace(name_path(stacks[site]), path_numbers_.size()).first->second;
  }
  paths_.resize(path_numbers_.size());
  std::vector<uint32_t> paths;
  for (const PoolStep& step : batch.steps) {
    if (is_request(step)) paths.push_back(by_site[step.site]);
  }
  return paths;
}

std::optional<double> Scaling::growth_of(uint32_t path, uint64_t bytes) {
  const std::vector<uint64_t>& others = paths_[path].other_sizes;
  if (const size_t turn = paths_[path].turn++; turn < others.size()) {
    const double growth = (static_cast<double>(bytes) - static_cast<double>(others[turn])) / (batch_ - other_batch_);
    net_growth_ += growth;
    by_size_[bytes] = std::max(by_size_[bytes], growth);
    return by_path_and_size_[{path, bytes}] = std::max(growth, 0.0);
  }
  if (const auto same = by_path_and_size_.find({path, bytes}); same != by_path_and_size_.end()) return same->second;
  // A gradient is as large as its parameter, and grows no more than that does.
  if (const auto alike = by_size_.find(bytes); alike != by_size_.end()) return alike->second;
  return std::nullopt;
}

void Scaling::annotate(Batch& batch, bool restart) {
  if (restart) {
    for (Path& path : paths_) path.turn = 0;
    by_path_and_size_.clear();
    by_size_.clear();
    all_bytes_ = paired_bytes_ = net_growth_ = 0;
  }
  const std::vector<uint32_t> paths = paths_of(batch, stacks_, path_by_site_);
  auto path = paths.begin();
  for (PoolStep& step : batch.steps) {
    if (!is_request(step)) continue;
    const auto bytes = static_cast<double>(step.bytes);
    const std::optional<double> growth = growth_of(*path++, step.bytes);
    step.bytes_per_sample = growth.value_or(std::fmod(bytes, batch_) == 0 ? bytes / batch_ : 0);
    all_bytes_ += bytes;
    paired_bytes_ += growth ? bytes : 0;
  }
}

}  // namespace whyoom
