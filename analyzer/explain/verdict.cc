#include "analyzer/explain/verdict.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/explain/judge.h"
#include "analyzer/symbols/ownership.h"
#include "analyzer/units.h"

namespace whyoom {

Verdict Judge::decide() && {
  verdict_.out_of_memory = true;
  using Rule = bool (Judge::*)();
  for (const Rule rule : {&Judge::cpu_pool, &Judge::pinned_host, &Judge::other_error, &Judge::oversized,
                          &Judge::heap_is_stale, &Judge::configured_limit, &Judge::quota, &Judge::card_had_room,
                          &Judge::page_cache, &Judge::other_process, &Judge::library_starved, &Judge::other_framework,
                          &Judge::outside_pool, &Judge::taken_outside_pool, &Judge::fragmentation, &Judge::by_map_alone,
                          &Judge::card_unknown, &Judge::too_little_known, &Judge::capacity}) {
    if ((this->*rule)()) break;
  }
  return std::move(verdict_);
}

bool Judge::other_error() {
  if (request_.error == 0 || request_.error == kOutOfMemory) return false;
  verdict_.out_of_memory = false;
  blame(request_.where);
  return conclude(Cause::kUndetermined, fmt::format("{} failed with {}, which {}.", request_.call, error_text(),
                                                    device_.stated ? "has many causes, a lack of memory among them"
                                                                   : "is not a lack of memory"));
}

bool Judge::oversized() {
  const uint64_t context = row(RowKind::kContext);
  const uint64_t usable = less(total_, context <= kUsualContext ? context : 0);
  if (total_ != 0 && requested_ > usable) {
    blame(request_.where);
    return conclude(Cause::kOversizedRequest,
                    fmt::format("{} asks for {} at once, and even the empty card has only {}.", asker(),
                                format_bytes(requested_), format_bytes(requested_ > total_ ? total_ : usable)));
  }
  constexpr uint64_t kMoreThanAnyCard = 512 * kGiB;
  if (total_ == 0 && requested_ > kMoreThanAnyCard) {
    blame(request_.where);
    return conclude(Cause::kOversizedRequest,
                    fmt::format("{} asks for {} at once, which no card has.", asker(), format_bytes(requested_)));
  }
  if (!default_limit_ || requested_ <= request_.limit || decisive(others_bytes())) return false;
  // So small a limit is the job's own choice, or what others had left.
  if (!free_on_card() && decisive(less(total_, requested_ + kUsualContext))) return false;
  blame(request_.where);
  return conclude(Cause::kOversizedRequest,
                  fmt::format("{} asks for {} at once, and the whole pool is limited to {}.", asker(),
                              format_bytes(requested_), format_bytes(request_.limit)));
}

bool Judge::configured_limit() {
  if (request_.limit == 0 || default_limit_ || growth_ <= headroom_) return false;
  const bool card_is_known = free_on_card().has_value();
  if (card_is_known ? free_ < growth_ : !device_.stated) return false;
  const PoolReport* pool = device_.find_pool(request_.heap);
  const bool taken_whole = pool != nullptr && pool->grows == false;
  if (held_ != 0 || !device_.stated) {
    verdict_.evidence.push_back(fmt::format("The pool {} {} and needed {} more.", taken_whole ? "had in use" : "held",
                                            format_bytes(taken_whole ? pool->current.allocated : held_),
                                            format_bytes(growth_)));
  }
  std::string summary = "The job capped its own pool at " + of_card(request_.limit);
  if (free_is_known()) {
    summary += fmt::format(", while {} of the card was free", format_bytes(free_));
  } else if (card_is_known) {
    summary += fmt::format(", though {} was free when it started", format_bytes(stated_.free_at_start()));
  }
  return conclude(Cause::kConfiguredLimit, summary + ".");
}

bool Judge::quota() {
  const std::optional<uint64_t> left = device_.ledger.quota_left;
  if (!left || *left >= growth_ + kDriverSlack || free_ < growth_) return false;
  return conclude(
      Cause::kConfiguredLimit,
      fmt::format("A quota, such as MPS's or a shared GPU's, left this process {}, while {} of the card was free.",
                  format_bytes(*left), format_bytes(free_)));
}

bool Judge::page_cache() {
  const uint64_t cache = row(RowKind::kPageCache);
  if (!decisive(cache)) return false;
  show_shortfall();
  verdict_.fixes.emplace_back("Drop the page cache before the job, as root: sync; echo 3 > /proc/sys/vm/drop_caches");
  return conclude(Cause::kUndetermined,
                  fmt::format("The GPU shares the host's RAM, and the page cache held {}, which the driver does not "
                              "count as free. The request may have fitted without it.",
                              of_card(cache)));
}

bool Judge::card_had_room() {
  if (!request_.requested || !free_is_known()) return false;
  const bool out_of_memory = request_.error == kOutOfMemory || device_.stated;
  if (free_ < growth_ + (out_of_memory ? kDriverSlack : 0)) return false;
  verdict_.out_of_memory = out_of_memory;
  blame(request_.where);
  if (total_ == 0) verdict_.evidence.emplace_back("A memory fraction would do that. The job's log would name it.");
  return conclude(Cause::kUndetermined,
                  fmt::format("The request failed although the card then showed {} free.", format_bytes(free_)));
}

bool Judge::other_process() {
  const uint64_t others = row(RowKind::kOtherProcesses);
  if (!decisive(others_bytes()) || (device_.pool && outside_bytes() > others)) return false;
  show_shortfall();
  constexpr size_t kListed = 3;
  const std::vector<Neighbour>& neighbours = device_.ledger.neighbours;
  for (size_t index = 0; index < std::min(neighbours.size(), kListed) && neighbours[index].bytes != 0; ++index) {
    verdict_.evidence.push_back(
        fmt::format("Process {} holds {}.", neighbours[index].pid, format_bytes(neighbours[index].bytes)));
  }
  if (!stated_.has_free_at_start())
    return conclude(Cause::kOtherProcess, fmt::format("Other processes hold {}.", of_card(others)));
  return conclude(Cause::kOtherProcess, fmt::format("{} was already in use when the job started, which left it {}.",
                                                    of_card(others), format_bytes(stated_.free_at_start())));
}

bool Judge::library_starved() {
  if (request_.by_pool || (!device_.pool && stated_.library().empty())) return false;
  if (device_.stated && stated_.library().empty()) return false;
  show_shortfall();
  blame(request_.where);
  const std::string& who = request_.requested || device_.stated ? request_.where.library : request_.call;
  if (!device_.pool)
    return conclude(Cause::kOutsideAllocator, who + " was refused memory of its own, outside any framework's pool.");
  return conclude(Cause::kOutsideAllocator, fmt::format("{} needed memory outside the framework's pool, which held {}.",
                                                        who, of_card(device_.held())));
}

bool Judge::other_framework() {
  const PoolReport* rival = nullptr;
  for (const PoolReport& pool : device_.pools) {
    if (pool.framework != request_.framework && (rival == nullptr || pool.held() > rival->held())) rival = &pool;
  }
  if (!request_.by_pool || rival == nullptr || !decisive(rival->held())) return false;
  if (rival->held() < held_ && !decisive(row(RowKind::kHoles, rival->framework))) return false;
  show_shortfall();
  return conclude(Cause::kOutsideAllocator,
                  fmt::format("{} asked, but {}'s pool in the same process holds {} and uses {} of that.",
                              framework_title(request_.framework), framework_title(rival->framework),
                              of_card(rival->held()), format_bytes(rival->in_use())));
}

bool Judge::outside_pool() {
  if (!request_.by_pool || !decisive(outside_bytes())) return false;
  show_shortfall();
  if (device_.stated && !device_.fragmentation && !stated_.has_reserved()) {
    return conclude(
        Cause::kUndetermined,
        fmt::format(
            "This process holds {} besides live tensors. The log does not say how much of that is holes in the pool.",
            of_card(outside_bytes())));
  }
  std::string summary = fmt::format("This process holds {} outside the framework's pool.", of_card(outside_bytes()));
  if (device_.stated) return conclude(Cause::kOutsideAllocator, summary);
  const LedgerRow* largest = nullptr;
  for (const LedgerRow& row : device_.ledger.rows) {
    const bool outside =
        row.kind == RowKind::kLibrary || row.kind == RowKind::kDriverCache || row.kind == RowKind::kContext;
    if (outside && (largest == nullptr || row.bytes > largest->bytes)) largest = &row;
  }
  const auto holder = std::ranges::find_if(
      scene_.holders, [&](const Holder& candidate) { return candidate.groups.front().library == largest->name; });
  if (holder != scene_.holders.end()) blame(holder->where);
  return conclude(Cause::kOutsideAllocator, fmt::format("{} The largest part is {}, with {}.", summary, largest->name,
                                                        format_bytes(largest->bytes)));
}

bool Judge::fragmentation() {
  // One moment cannot show that the job would have asked for more, so there it takes less that holes alone would do.
  constexpr uint64_t kShareWithoutHistoryPercent = 3;
  const uint64_t holes = row(RowKind::kHoles, request_.framework);
  if (!request_.by_pool || !request_.requested || (!device_.fragmentation && !device_.stated)) return false;
  // On a card of unknown size, what is free may be the least of it.
  if (holes + (total_ != 0 || default_limit_ ? free_ : 0) < requested_ || holes == 0) return false;
  const bool narrowly = holes < held_ / 100 * kShareOfPoolPercent;
  if (narrowly && !(scene_.one_moment && holes >= requested_ && holes >= held_ / 100 * kShareWithoutHistoryPercent))
    return false;
  show_shortfall();
  if (narrowly) {
    verdict_.evidence.push_back(fmt::format("That is only {} of the pool, so the job is close to its capacity too.",
                                            format_share(holes, held_)));
  }
  if (!device_.fragmentation) {
    const std::string largest =
        stated_.has_largest_hole() ? " The largest is " + format_bytes(stated_.largest_hole()) + "." : "";
    return conclude(Cause::kFragmentation, fmt::format("The pool has {} idle, in pieces that the request cannot use.{}",
                                                       format_bytes(holes), largest));
  }
  const Fragmentation& map = *device_.fragmentation;
  std::string summary = fmt::format("The pool has {} idle in {}, the largest {}.", format_bytes(holes),
                                    format_count(map.hole_count, "hole"), format_bytes(map.largest_hole));
  const auto own_lane = map.largest_hole_by_lane.find(request_.lane);
  const uint64_t usable = own_lane != map.largest_hole_by_lane.end() ? own_lane->second : 0;
  if (map.largest_hole >= requested_ && usable < requested_)
    summary += " Those that fit belong to another stream or a private pool.";
  if (!map.pins.empty() && map.pins.front().frame) {
    const Pin& pin = map.pins.front();
    verdict_.line = pin.frame;
    summary += fmt::format(" {} pins {} of that with {} ({}).", pin.frame->location(), format_bytes(pin.hole_bytes),
                           format_count(pin.count, "block"), format_bytes(pin.bytes));
  }
  return conclude(Cause::kFragmentation, summary);
}

bool Judge::too_little_known() {
  if (scene_.pool_hidden && !device_.pool) {
    show_shortfall();
    return conclude(
        Cause::kUndetermined,
        "The card is full, but the framework's pool is not followed, so tensors cannot be told from holes.");
  }
  // Tensors that have no row exceed the card.
  if (stated_.has_allocated() && !device_.ledger.bytes(RowKind::kLiveTensors)) return false;
  if (!decisive(mystery_bytes())) return false;
  show_shortfall();
  const std::string unexplained = of_card(row(RowKind::kUnexplained));
  if (device_.stated) {
    return conclude(Cause::kUndetermined,
                    fmt::format("The pool is full at {}, and the log does not account for {}: the job may have capped "
                                "its pool, or other processes may hold that.",
                                format_bytes(held_), unexplained));
  }
  if (device_.ledger.has_unlisted) {
    return conclude(
        Cause::kUndetermined,
        fmt::format("{} is in use, but in no process that NVML lists. It may be a job in another container, "
                    "or the page cache on a Grace system.",
                    unexplained));
  }
  return conclude(
      Cause::kUndetermined,
      fmt::format("No recorded call accounts for {}: it may be other processes, or this one's context.", unexplained));
}

bool Judge::capacity() {
  show_shortfall();
  const Holder* top = top_holder();
  const uint64_t context = row(RowKind::kContext);
  const uint64_t tensors = row(RowKind::kLiveTensors);
  std::string summary = "The job needs more than the card has.";
  if (top != nullptr && (context <= kUsualContext || top->bytes >= context)) {
    blame(top->where);
    summary +=
        fmt::format(" {} holds {} in {}.", top->where.name(), of_card(top->bytes), format_count(top->count, "block"));
  } else if (device_.stated) {
    summary += tensors != 0 || stated_.allocated() == 0
                   ? fmt::format(" Live tensors take {}.", of_card(tensors))
                   : fmt::format(" It counts {} of live tensors, more than the card can hold for it.",
                                 format_bytes(stated_.allocated()));
  } else if (context != 0) {
    summary += scene_.missed_blocks
                   ? fmt::format(" {} is its context, or was allocated before whyoom attached.", of_card(context))
                   : fmt::format(" Its context, with code and kernels' local memory, holds {}.", of_card(context));
  }
  return conclude(Cause::kCapacity, summary);
}

Verdict judge_failure(const FailureScene& scene) { return Judge(scene).decide(); }

}  // namespace whyoom
