#include "analyzer/memory/occupancy.h"

#include <algorithm>

#include <utility>
#include "analyzer/units.h"

namespace whyoom {
namespace {

uint64_t distance(uint64_t a, uint64_t b) { return a > b ? a - b : b - a; }

template <class Predicate>
const DeviceSample* nearest(const std::vector<DeviceSample>& samples, uint64_t time, const Predicate& usable) {
  const DeviceSample* best = nullptr;
  for (const DeviceSample& sample : samples) {
    if (usable(sample) && (best == nullptr || distance(sample.time, time) <= distance(best->time, time)))
      best = &sample;
  }
  return best;
}

const Neighbour* find_process(const DeviceSample& sample, uint32_t pid) {
  const auto found = std::ranges::find(sample.processes, pid, &Neighbour::pid);
  return found != sample.processes.end() ? &*found : nullptr;
}

bool could_be_us(const DeviceSample& sample, uint32_t pid) {
  const Neighbour* process = find_process(sample, pid);
  return process != nullptr && process->bytes != 0 && (process->bytes >= sample.tracked || !sample.settled);
}

// In a container NVML may use the host's pids. Then we are the only process that is always there, always holds at
// least what we recorded, and does not stand still while we grow.
std::optional<uint32_t> identify_self(const std::vector<DeviceSample>& samples, uint32_t pid) {
  std::vector<const DeviceSample*> listings;
  for (const DeviceSample& sample : samples) {
    if (sample.has_processes && sample.has_context) listings.push_back(&sample);
  }
  if (listings.empty()) return std::nullopt;
  if (std::ranges::any_of(listings, [&](const DeviceSample* sample) { return could_be_us(*sample, pid); })) return pid;

  const DeviceSample& first = *listings.front();
  std::vector<uint32_t> candidates;
  for (const Neighbour& process : first.processes) {
    const bool fits = std::ranges::all_of(listings, [&](const DeviceSample* sample) {
      if (!could_be_us(*sample, process.pid)) return false;
      const bool we_moved = distance(sample->tracked, first.tracked) > kDriverSlack;
      return !we_moved || find_process(*sample, process.pid)->bytes != process.bytes;
    });
    if (fits) candidates.push_back(process.pid);
  }
  return candidates.size() == 1 ? std::optional(candidates.front()) : std::nullopt;
}

int64_t untracked_in(const DeviceSample& sample, uint64_t total_bytes) {
  return static_cast<int64_t>(total_bytes - sample.free_bytes - sample.tracked);
}

void split(const DeviceSample& sample, std::optional<uint32_t> self, uint64_t total_bytes, Occupancy& occupancy) {
  uint64_t context = 0;
  uint64_t others = 0;
  for (const Neighbour& process : sample.processes) {
    if (sample.has_context && process.pid == self) {
      context = process.bytes - std::min(process.bytes, sample.tracked);
    } else {
      others += process.bytes;
      occupancy.neighbours.push_back(process);
    }
  }
  // NVML leaves managed pages out of a process's figure. The rest may be a process that it does not show from here, or
  // the page cache on a coherent GPU: nothing says which.
  constexpr uint64_t kManagedChunk = 128 * kMiB;
  const uint64_t unlisted =
      std::max<int64_t>(untracked_in(sample, total_bytes) - static_cast<int64_t>(context + others), 0);
  const uint64_t managed = std::min(unlisted, round_up(sample.managed, kManagedChunk));
  context += managed;
  occupancy.has_unlisted = unlisted - managed > kDriverSlack;
  std::ranges::sort(occupancy.neighbours, std::greater(), &Neighbour::bytes);
  occupancy.context = context;
  occupancy.others = others;
}

}  // namespace

std::optional<Occupancy> estimate_occupancy(const std::vector<DeviceSample>& samples, uint64_t total_bytes,
                                            uint32_t pid, uint64_t time, bool at_refusal) {
  const DeviceSample* whole = nearest(samples, time, [&](const DeviceSample& sample) {
    return at_refusal ? sample.time <= time : sample.has_context && sample.settled;
  });
  if (whole == nullptr) whole = nearest(samples, time, [](const DeviceSample&) { return true; });
  if (whole == nullptr) return std::nullopt;

  // Without NVML's figure beside it, the driver's may be what is left of a quota.
  const DeviceSample* card = nearest(samples, whole->time, [&](const DeviceSample& sample) {
    return sample.has_processes && sample.has_context && sample.settled && (at_refusal || sample.time >= whole->time);
  });
  std::optional<uint64_t> quota_left = whole->quota_left;
  if (!whole->has_processes && card != nullptr && (!at_refusal || card->quota_left) &&
      untracked_in(*whole, total_bytes) - untracked_in(*card, total_bytes) > static_cast<int64_t>(kDriverSlack)) {
    quota_left = std::exchange(whole, card)->free_bytes;
  }

  Occupancy occupancy;
  if (at_refusal) occupancy.quota_left = quota_left;
  occupancy.untracked = untracked_in(*whole, total_bytes);
  occupancy.sample_offset_us = static_cast<int64_t>(whole->time - time);
  const std::optional<uint32_t> self = identify_self(samples, pid);
  const auto lists_us = [&](const DeviceSample& sample) {
    return sample.has_processes && sample.has_context == whole->has_context &&
           (!sample.has_context || (self && could_be_us(sample, *self)));
  };
  occupancy.lists_this_pid = self == pid;
  const DeviceSample* listing = nearest(samples, whole->time, lists_us);
  if (listing == nullptr) return occupancy;
  split(*listing, self, total_bytes, occupancy);

  // Code that was loaded since the listing is ours, if the next listing shows that only we have grown.
  const DeviceSample* next = nearest(
      samples, whole->time, [&](const DeviceSample& sample) { return sample.time > whole->time && lists_us(sample); });
  if (next == nullptr || listing->time >= whole->time) return occupancy;
  Occupancy later;
  split(*next, self, total_bytes, later);
  if (distance(*later.others, *occupancy.others) <= kDriverSlack && later.context > occupancy.context) {
    const int64_t growth = std::max<int64_t>(occupancy.untracked - untracked_in(*listing, total_bytes), 0);
    occupancy.context = std::min(*occupancy.context + growth, *later.context);
  }
  return occupancy;
}

}  // namespace whyoom
