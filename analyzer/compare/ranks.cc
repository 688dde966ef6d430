#include "analyzer/compare/ranks.h"

#include <algorithm>

#include "analyzer/memory/memory_state.h"

namespace whyoom {
namespace {

constexpr size_t kDifferencesListed = 16;

void find_first_failure(const std::vector<Member>& members, Ranks& ranks) {
  std::vector<const ProcessSummary*> failed;
  for (const Member& member : members) {
    if (member.summary.failed_unix_us) failed.push_back(&member.summary);
  }
  std::ranges::stable_sort(failed, {}, &ProcessSummary::failed_unix_us);
  ranks.failed_count = failed.size();
  if (!failed.empty()) ranks.first_failed = *failed[0];
  if (failed.size() > 1) ranks.lead_us = *failed[1]->failed_unix_us - *failed[0]->failed_unix_us;
}

const Member& median_of_others(const std::vector<Member>& members, size_t chosen) {
  std::vector<const Member*> others;
  for (const Member& member : members) {
    if (&member != &members[chosen]) others.push_back(&member);
  }
  std::ranges::stable_sort(others, {}, [](const Member* member) { return member->summary.peak_requested; });
  return *others[others.size() / 2];
}

std::vector<Holder> holders_at_peak(const Member& member) {
  const TraceStore store(member.open());
  const int device = std::ranges::max(member.summary.gpus, {}, &ProcessGpu::peak_requested).device;
  return find_holders(store, store.replay_to(store.device(device).peak.value_or(store.end).position), device);
}

std::vector<HolderDifference> subtract(const std::vector<Holder>& holders, const std::vector<Holder>& median) {
  std::map<HolderKey, HolderDifference> by_name;
  for (const auto& [side, bytes] :
       {std::pair(&median, &HolderDifference::median_bytes), {&holders, &HolderDifference::bytes}}) {
    for (const Holder& holder : *side) {
      HolderDifference& difference = by_name[portable_key(holder.where)];
      difference.where = holder.where;
      difference.*bytes += holder.bytes;
    }
  }
  std::vector<HolderDifference> differences;
  for (auto& [name, difference] : by_name) {
    if (difference.bytes != difference.median_bytes) differences.push_back(std::move(difference));
  }
  std::ranges::stable_sort(differences, std::greater(), [](const HolderDifference& difference) {
    return static_cast<int64_t>(difference.bytes - difference.median_bytes);
  });
  if (differences.size() > kDifferencesListed) differences.resize(kDifferencesListed);
  return differences;
}

std::optional<Frame> first_use(const Member& member, int device) {
  const TraceStore store(member.open());
  struct {
    const Catalog& catalog;
    int device;
    uint32_t site = 0;

    void on_note(const trace::Note& note, Position) {
      if (site == 0 && note.has_context() && note.context().device() == device) site = note.context().site();
    }
    void on_event(const Event& event, Position) {
      site = catalog.heaps[event.heap].device() == device ? event.site : 0;
    }
    bool done() const { return site != 0; }
  } search{store.catalog, device};
  store.walk(search);
  return store.stacks().line_with_source(search.site);
}

std::vector<Misplacement> find_misplaced(const std::vector<Member>& members) {
  using Card = std::pair<std::string, std::string>;  // host and uuid
  std::map<Card, const ProcessSummary*> owners;
  for (const auto& [summary, open] : members) {
    if (summary.peak_requested != 0 && !summary.gpus[0].uuid.empty())
      owners.try_emplace({summary.host, summary.gpus[0].uuid}, &summary);
  }
  std::map<std::pair<Card, bool>, Misplacement> by_card;
  // Every host runs the same code, so one line of each kind is looked up.
  std::map<bool, std::optional<Frame>> lines;
  for (const Member& member : members) {
    for (const ProcessGpu& gpu : member.summary.gpus) {
      const auto owner = owners.find({member.summary.host, gpu.uuid});
      if (owner == owners.end() || owner->second->rank == member.summary.rank) continue;
      const bool works_there = &gpu == member.summary.gpus.data() && gpu.peak_requested != 0;
      const auto [entry, is_new] = by_card.try_emplace({owner->first, works_there});
      Misplacement& found = entry->second;
      if (is_new) {
        found = {works_there, member.summary.host, gpu.uuid, owner->second->gpus[0].device, owner->second->rank, {}, 0,
                 {}};
        if (!lines.contains(works_there)) found.line = lines[works_there] = first_use(member, gpu.device);
      }
      if (found.ranks.empty() || found.ranks.back() != member.summary.rank) found.ranks.push_back(member.summary.rank);
      found.bytes += gpu.peak_reserved;
    }
  }
  std::vector<Misplacement> misplaced;
  misplaced.reserve(by_card.size());
  for (auto& [card, found] : by_card) misplaced.push_back(std::move(found));
  std::ranges::stable_sort(misplaced, {}, &Misplacement::owner);
  return misplaced;
}

}  // namespace

Ranks compare_ranks(const std::vector<Member>& members, size_t chosen, const std::vector<Holder>& holders) {
  Ranks ranks;
  find_first_failure(members, ranks);
  const Member& median = median_of_others(members, chosen);
  ranks.median = median.summary;
  if (median.summary.peak_requested != 0) ranks.differences = subtract(holders, holders_at_peak(median));
  ranks.misplaced = find_misplaced(members);
  return ranks;
}

}  // namespace whyoom
