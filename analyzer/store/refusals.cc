#include "analyzer/store/refusals.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "analyzer/whatif/allocator.h"

namespace whyoom {
namespace {

constexpr uint32_t kAnyThread = UINT32_MAX;
// Enough to show that the job went on after an error that it could ignore.
constexpr uint64_t kFewBlocks = 8;
// All that thinning keeps of what followed a refusal.
constexpr uint64_t kSomeBlocks = 32;
// More than an error handler makes when it logs or saves something.
constexpr uint64_t kManyBlocks = 256;
constexpr uint64_t kLongestPass = 20'000;
// A search for a batch size halves it. Much less than that is the next input, not the same work again.
constexpr uint64_t kRetryPercent = 40;
constexpr uint64_t kSteepestCut = 256;
constexpr uint64_t kSimultaneousUs = 1'000'000;

Tally tally_of(const RefusalAt& refusal, uint64_t count) { return {count, refusal.refusal.requested(), refusal}; }

bool is_shortage(const RefusalAt& at) { return whyoom::is_shortage(at.device, at.refusal.call(), at.refusal.error()); }

}  // namespace

bool is_shortage(int device, std::string_view call, uint32_t error) {
  constexpr uint32_t kInvalidValue = 1;
  constexpr uint32_t kOperatingSystem = 304;
  constexpr uint32_t kUnknownError = 999;
  // Depending on the platform, pages that cannot be locked are reported as any of these.
  const bool cannot_lock = error == kOperatingSystem || error == kUnknownError ||
                           (error == kInvalidValue && !call.starts_with("cuMemCreate"));
  return error == 0 || error == kOutOfMemory || (device == kHost && cannot_lock);
}

bool Ending::raised_out_of_memory() const {
  for (const Framework* framework : known_frameworks()) {
    for (const std::string& type : exception_types) {
      if (!framework->out_of_memory_error.empty() && type.ends_with(framework->out_of_memory_error)) return true;
    }
  }
  return false;
}

void Tally::operator+=(const Tally& other) {
  if (count == 0 || other.largest.refusal.requested() > largest.refusal.requested()) largest = other.largest;
  smallest = count == 0 ? other.smallest : std::min(smallest, other.smallest);
  count += other.count;
}

// A pool refuses by exception, so asking again means that it was caught. An error code may just be ignored.
bool Episodes::is_burst(const Episode& earlier, const RefusalAt& refusal) const {
  if (!refusal.by_pool) return !earlier.refusal.by_pool && earlier.later_blocks == 0 && is_shortage(earlier.refusal);
  const bool asked_again =
      earlier.refusal.refusal.thread() == refusal.refusal.thread() && !in_graph(refusal.refusal.site());
  return earlier.in_parallel && !earlier.run_ended && !asked_again;
}

void Episodes::on_refusal(const RefusalAt& at, uint64_t live) {
  const trace::Refusal& refusal = at.refusal;
  if (refusal.inside_pool()) return;
  if (refusal.harmless()) return count(tally_of(at, 1), true);
  Places& places = census_.places();
  Episode episode{.refusal = at,
                  .in_parallel = uses_bfc(catalog_.heaps[refusal.heap()].framework()),
                  .is_large = refusal.requested() >= live / 16,
                  .place = places.find(refusal.site()).place,
                  .places_before = static_cast<uint32_t>(places.size())};
  episode.smallest_before = census_.smallest_block(refusal.heap(), places[episode.place].work);
  const Asker asker(episode.in_parallel ? kAnyThread : refusal.thread(), at.device);
  if (const auto found = open_.find(asker); found != open_.end()) {
    Episode& earlier = found->second;
    // A sticky error, such as a kernel's fault, fails every later call too.
    if (is_burst(earlier, at) || (!is_shortage(at) && !at.by_pool && earlier.later_blocks == 0)) {
      ++earlier.repeats;
      return;
    }
    episode.attempts = std::move(earlier.attempts);
    episode.attempts[earlier.refusal.refusal.site()] += tally_of(earlier.refusal, 1 + earlier.repeats);
  }
  open_.insert_or_assign(asker, std::move(episode));
}

void Episodes::on_run() {
  for (auto& [asker, episode] : open_) episode.run_ended = true;
}

void Episodes::on_allocation(const Event& event, bool thinned) {
  const trace::Heap& heap = catalog_.heaps[event.heap];
  for (const uint32_t thread : {event.thread, kAnyThread}) {
    for (auto entry = open_.lower_bound({thread, INT_MIN}); entry != open_.end() && entry->first.first == thread;) {
      Episode& episode = entry->second;
      const RefusalAt& at = episode.refusal;
      // Ordinary memory can stand in for pinned memory unseen, and other errors need no memory to be put right.
      const bool may_be_ignored = !at.by_pool && (at.device == kHost || !is_shortage(at));
      const bool same_memory = heap.device() == at.device && (!at.by_pool || is_pool(heap));
      const bool same_run =
          episode.in_parallel && !episode.run_ended && (event.thread != at.refusal.thread() || in_graph(event.site));
      Progress progress = Progress::kUnknown;
      if ((same_memory || may_be_ignored) && !same_run) {
        const uint64_t enough = may_be_ignored ? kFewBlocks : thinned ? kSomeBlocks : UINT64_MAX;
        if (++episode.later_blocks >= enough) {
          progress = Progress::kRecovered;
        } else if (same_memory) {
          progress = follow(episode, event);
        }
      }
      if (progress == Progress::kUnknown) {
        ++entry;
        continue;
      }
      episode.lead_in = {};
      if (progress == Progress::kMovedOn) {
        failed_.push_back(std::move(episode));
      } else if (const auto before = std::exchange(last_recovered_, std::move(episode))) {
        count(*before, true);
      }
      entry = open_.erase(entry);
    }
  }
}

Episodes::Progress Episodes::follow(Episode& episode, const Event& event) {
  Places& places = census_.places();
  const uint32_t place = places.find(event.site).place;
  const uint64_t refused = episode.refusal.refusal.requested();
  if (episode.later_blocks == 1)
    episode.handled = part_in_one_function(catalog_, episode.refusal.refusal.site(), event.site);
  if (event.site != 0 && places[place].work == places[episode.place].work) {
    episode.reached = true;
    const uint64_t smallest = episode.smallest_before.like(catalog_, event);
    const bool was_cut = event.requested < smallest && event.requested >= std::min(refused, smallest) / kSteepestCut;
    if (was_cut || event.requested >= refused / 100 * kRetryPercent) return Progress::kRecovered;
  } else if (episode.reached) {
    if (episode.lead_in.contains(place)) return Progress::kMovedOn;  // the next pass begins
  } else {
    if (fell_back(episode, event, place)) return Progress::kRecovered;
    if (places[place].role == Role::kPlain) episode.lead_in.insert(place);
  }
  return episode.later_blocks < kLongestPass ? Progress::kUnknown : Progress::kMovedOn;
}

// An exception is handled in a function that was on the stack, by code that had not run before. An error code is
// handled by its caller, which then goes on as usual.
bool Episodes::fell_back(Episode& episode, const Event& event, uint32_t place) {
  const trace::Refusal& refusal = episode.refusal.refusal;
  if (episode.refusal.by_pool &&
      (place < episode.places_before || !part_in_one_function(catalog_, refusal.site(), event.site))) {
    return false;
  }
  episode.other_bytes += event.requested;
  const bool made_do = refusal.has_requested() && episode.other_bytes >= refusal.requested() / 2;
  const bool trains = census_.places()[place].role == Role::kBackward;
  ++episode.other_blocks;
  return episode.other_blocks >= kManyBlocks || trains ||
         (made_do && (episode.is_large || episode.other_blocks >= kSomeBlocks));
}

// A test of the limits: more than the card has, from a line that never gets a block, in a function that then goes on.
bool Episodes::is_probe(const Episode& episode) const {
  const trace::Refusal& refusal = episode.refusal.refusal;
  const auto card = catalog_.devices.find(episode.refusal.device);
  const uint64_t total = card != catalog_.devices.end() ? card->second.total_bytes() : 0;
  const std::vector<PlaceCount>& counts = census_.heap(refusal.heap()).places;
  return episode.handled && total != 0 && refusal.requested() > total &&
         (episode.place >= counts.size() || counts[episode.place].allocations == 0);
}

void Episodes::count(const Tally& tally, bool recovered) {
  result_.survived_count += tally.count;
  if (recovered && !tally.largest.refusal.harmless() && is_shortage(tally.largest))
    result_.recovered_count += tally.count;
  std::optional<RefusalAt>& largest = result_.largest_survived;
  if (!largest || tally.largest.refusal.requested() > largest->refusal.requested()) largest = tally.largest;
  result_.survived[{tally.largest.refusal.site(), recovered}] += tally;
}

void Episodes::count(const Episode& episode, bool recovered, bool with_its_own) {
  for (const auto& [site, tally] : episode.attempts) count(tally, recovered);
  if (with_its_own) count(tally_of(episode.refusal, 1 + episode.repeats), recovered);
}

Refusals Episodes::finish(const Ending& ending, const std::function<uint32_t(uint32_t site)>& marks_at) && {
  for (auto& [asker, episode] : open_) failed_.push_back(std::move(episode));
  const bool raised = ending.raised_out_of_memory();
  std::erase_if(failed_, [&](const Episode& episode) {
    // A library that is refused a workspace picks an algorithm that needs less.
    const bool did_without =
        episode.later_blocks >= kFewBlocks && (marks_at(episode.refusal.refusal.site()) & kWorkspace) != 0;
    const bool recovered = !is_shortage(episode.refusal)
                               ? ending.went_well()
                               : !raised && (did_without || (is_probe(episode) && ending.status.value_or(0) == 0));
    if (recovered) count(episode, true);
    return recovered;
  });
  // A `finally` block did some work, and then the exception ended the job.
  const auto is_later = [&](const Episode& other) {
    return other.refusal.moment.time > last_recovered_->refusal.moment.time;
  };
  if (last_recovered_ && raised && std::ranges::none_of(failed_, is_later)) {
    failed_.push_back(std::move(*last_recovered_));
  } else if (last_recovered_) {
    count(*last_recovered_, true);
  }
  if (failed_.empty()) return std::move(result_);

  const auto standing = [&](const Episode& episode) {
    return std::pair(is_shortage(episode.refusal), raised && episode.refusal.by_pool);
  };
  std::ranges::stable_sort(failed_, {}, [&](const Episode& episode) {
    return std::tuple(standing(episode), episode.refusal.moment.position, episode.refusal.moment.time);
  });
  // Threads and GPUs that fail together fail for one reason, which the first of them shows best.
  const Episode& last = failed_.back();
  const Episode& chosen = *std::ranges::find_if(failed_, [&](const Episode& episode) {
    return &episode == &last || (standing(episode) == standing(last) && episode.later_blocks == 0 &&
                                 episode.refusal.moment.time + kSimultaneousUs >= last.refusal.moment.time);
  });
  for (const Episode& episode : failed_) count(episode, false, &episode != &chosen);
  result_.failure = chosen.refusal;
  // Work that was queued before an uncaught error was read still allocates a few blocks.
  const bool worked = chosen.later_blocks >= (ending.exception_types.empty() ? 1 : kSomeBlocks);
  result_.went_on = !raised && (worked || ending.status == 0 || ending.detached);
  return std::move(result_);
}

}  // namespace whyoom
