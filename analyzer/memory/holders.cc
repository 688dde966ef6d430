#include <algorithm>

#include "analyzer/memory/ledger.h"
#include "analyzer/store/trace_store.h"

namespace whyoom {
namespace {

struct Sum {
  uint64_t bytes = 0;
  uint64_t count = 0;

  void operator+=(const Sum& other) {
    bytes += other.bytes;
    count += other.count;
  }
};

struct Path {
  uint64_t bytes = 0;
  uint64_t largest_part = 0;
  uint32_t site = 0;  // of the largest part
};

using GroupKey =
    std::tuple<uint32_t, std::string, std::string, std::string, std::string>;  // tensor, op, node, library, module

struct Line {
  Sum sum;
  std::map<std::vector<LineKey>, Path> paths;
  std::map<GroupKey, Sum> groups;
};

Holder summarise(const Line& line, bool managed, const Catalog& catalog, Stacks& stacks) {
  const Path& heaviest =
      std::ranges::max_element(line.paths, {}, [](const auto& path) { return path.second.bytes; })->second;
  Holder holder{line.sum.bytes, line.sum.count, managed, stacks.with_source(heaviest.site), heaviest.bytes, {}};
  for (const auto& [key, sum] : line.groups) {
    const auto& [tensor, op, node, library, module] = key;
    holder.groups.push_back({sum.bytes, sum.count, catalog.shape(tensor), op, node, library, module});
  }
  std::ranges::stable_sort(holder.groups, std::greater(), &BlockGroup::bytes);
  return holder;
}

}  // namespace

std::vector<Holder> find_holders(const TraceStore& store, const Replay& state, int device) {
  const Catalog& catalog = store.catalog;
  Stacks& stacks = store.stacks();
  std::map<std::tuple<uint32_t, uint32_t, uint16_t>, Sum> parts;  // by site, tensor and heap
  for (const auto& [heap, address, block] : live_blocks(state, device)) {
    if (block.waiting || catalog.heaps[heap].memory() == trace::IMPORTED) continue;
    parts[{block.site, block.tensor, heap}] += {block.requested, 1};
  }
  std::vector<uint32_t> sites;
  sites.reserve(parts.size());
  for (const auto& [key, sum] : parts) sites.push_back(std::get<0>(key));
  stacks.prepare(sites);

  std::map<std::pair<HolderKey, bool>, Line> lines;
  for (const auto& [key, sum] : parts) {
    const auto [site, tensor, heap_id] = key;
    const trace::Heap& heap = catalog.heaps[heap_id];
    const Attribution& where = stacks[site];
    Line& line = lines[{holder_key(where), heap.memory() == trace::MANAGED}];
    line.sum += sum;
    line.groups[{tensor, where.op, where.autograd_node, is_pool(heap) ? "" : where.library, where.module_path}] += sum;
    std::vector<LineKey> callers;
    for (const Frame& frame : where.frames) {
      if (frame.users) callers.push_back(line_key(frame));
    }
    Path& path = line.paths[callers];
    path.bytes += sum.bytes;
    if (sum.bytes >= path.largest_part) path = {path.bytes, sum.bytes, site};
  }

  std::vector<Holder> holders;
  holders.reserve(lines.size());
  for (const auto& [key, line] : lines) holders.push_back(summarise(line, key.second, catalog, stacks));
  std::ranges::stable_sort(holders, std::greater(), &Holder::bytes);
  return holders;
}

std::vector<BlockGroup> group_by_shape(const std::vector<Holder>& holders) {
  std::map<Shape, BlockGroup> by_shape;
  for (const Holder& holder : holders) {
    for (const BlockGroup& group : holder.groups) {
      if (!group.shape) continue;
      const auto [entry, is_new] = by_shape.try_emplace(*group.shape, group);
      if (is_new) continue;
      BlockGroup& sum = entry->second;
      sum = {sum.bytes + group.bytes, sum.count + group.count, group.shape, sum.op == group.op ? group.op : "", {}, {}};
    }
  }
  std::vector<BlockGroup> shapes;
  shapes.reserve(by_shape.size());
  for (auto& [shape, group] : by_shape) shapes.push_back(std::move(group));
  std::ranges::stable_sort(shapes, std::greater(), &BlockGroup::bytes);
  return shapes;
}

}  // namespace whyoom
