#include "analyzer/timeline/lines.h"

#include "analyzer/store/processes.h"

namespace whyoom {

UsageLayer main_layer(const DeviceUsage& whole_run) {
  const Usage* usage = &whole_run.fullest();
  if (usage == &whole_run.pool) return &DeviceUsage::pool;
  return usage->peak.requested != 0 && usage == &whole_run.managed ? &DeviceUsage::managed : &DeviceUsage::driver;
}

bool in_layer(const trace::Heap& heap, UsageLayer layer) {
  if (is_pool(heap)) return layer == &DeviceUsage::pool;
  if (heap.memory() == trace::MANAGED) return layer == &DeviceUsage::managed;
  return heap.memory() != trace::IMPORTED && layer == &DeviceUsage::driver;
}

void prepare_all_sites(Investigation& source) {
  std::vector<uint32_t> sites;
  for (const auto& [id, site] : source.store->catalog.sites.all()) sites.push_back(id);
  source.store->stacks().prepare(sites);
}

Lines::Lines(Investigation& source) : stacks_(source.store->stacks()) { prepare_all_sites(source); }

uint32_t Lines::of(const Attribution& where) {
  const auto [entry, is_new] = by_key_.try_emplace(holder_key(where), sites_.size());
  if (is_new) sites_.push_back(0);
  return entry->second;
}

uint32_t Lines::add(uint32_t site) {
  const uint32_t line = by_site_[site] = of(stacks_[site]);
  sites_[line] = site;
  return line;
}

}  // namespace whyoom
