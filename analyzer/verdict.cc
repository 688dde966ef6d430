#include "analyzer/verdict.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/units.h"

namespace whyoom {
namespace {

constexpr uint32_t kInvalidValue = 1;
constexpr uint32_t kOutOfMemory = 2;
constexpr uint32_t kOperatingSystem = 304;
constexpr uint32_t kUnknownError = 999;

// On a full card the last request is small, so nearly anything covers what is missing. To be the cause, a row must
// also be a real share.
constexpr uint64_t kShareOfCardPercent = 20;
constexpr uint64_t kShareOfPoolPercent = 10;
constexpr uint64_t kUsualContext = kGiB;
// The driver refuses while it still reports a little free, and a pool may need a few pages more than it asks for.
constexpr uint64_t kDriverSlack = 64 * kMiB;

class Judge {
 public:
  explicit Judge(const FailureScene& scene)
      : scene_(scene),
        request_(scene.request),
        device_(scene.device),
        total_(device_.total_bytes),
        requested_(request_.requested.value_or(0)),
        growth_(std::max(request_.growth, requested_)),
        free_(row(RowKind::kFree)),
        shortfall_(growth_ > free_ ? growth_ - free_ : 1) {}

  Verdict decide() && {
    verdict_.out_of_memory = true;
    using Rule = bool (Judge::*)();
    for (const Rule rule : {&Judge::pinned_host, &Judge::other_error, &Judge::oversized, &Judge::configured_limit,
                            &Judge::card_had_room, &Judge::other_process, &Judge::library_starved, &Judge::outside_pool,
                            &Judge::fragmentation, &Judge::too_little_known, &Judge::capacity}) {
      if ((this->*rule)()) break;
    }
    return std::move(verdict_);
  }

 private:
  uint64_t row(RowKind kind) const { return std::max<int64_t>(device_.ledger.bytes(kind).value_or(0), 0); }
  bool free_is_known() const { return device_.ledger.bytes(RowKind::kFree).has_value(); }
  bool decisive(uint64_t bytes) const { return bytes >= shortfall_ && bytes >= total_ / 100 * kShareOfCardPercent; }
  std::string of_card(uint64_t bytes) const {
    return fmt::format("{} ({} of the card)", format_bytes(bytes), format_share(bytes, total_));
  }
  std::string error_text() const {
    return request_.error_name.empty() ? fmt::format("error {}", request_.error) : request_.error_name;
  }
  uint64_t outside_bytes() const {
    const uint64_t context = row(RowKind::kContext);
    return row(RowKind::kLibrary) + row(RowKind::kDriverCache) + (context > kUsualContext ? context : 0);
  }

  bool conclude(Cause cause, std::string summary) {
    verdict_.cause = cause;
    verdict_.summary = std::move(summary);
    return true;
  }
  void blame(const Attribution& where) {
    if (!where.frames.empty()) verdict_.line = where.frames.front();
  }
  const Holder* top_holder() const {
    const auto top = std::ranges::find(scene_.holders, false, &Holder::managed);
    return top != scene_.holders.end() ? &*top : nullptr;
  }
  void show_shortfall() {
    if (!request_.requested || !free_is_known()) return;
    verdict_.evidence.push_back(fmt::format("The request needed {} from the driver, and {} was free.",
                                            format_bytes(growth_), format_bytes(free_)));
  }

  bool pinned_host() {
    // Depending on the platform, pages that cannot be locked are reported as any of these.
    constexpr uint32_t kShortages[] = {kInvalidValue, kOutOfMemory, kOperatingSystem, kUnknownError};
    if (request_.device != kHost || std::ranges::count(kShortages, request_.error) == 0) return false;
    if (request_.error == kInvalidValue && request_.call.starts_with("cuMemCreate")) return false;
    verdict_.evidence.push_back(fmt::format("{} returned {}.", request_.call, error_text()));
    std::string summary = fmt::format("Pinned host memory was refused, not GPU memory. The process had {} pinned.",
                                      format_bytes(device_.driver.current.reserved));
    if (const Holder* top = top_holder()) {
      summary += fmt::format(" {} holds {}.", top->where.location(), format_bytes(top->bytes));
      blame(top->where);
    }
    return conclude(Cause::kPinnedHost, summary);
  }

  bool other_error() {
    if (request_.error == 0 || request_.error == kOutOfMemory) return false;
    verdict_.out_of_memory = false;
    blame(request_.where);
    return conclude(Cause::kUndetermined,
                    fmt::format("{} failed with {}, which is not a lack of memory.", request_.call, error_text()));
  }

  bool oversized() {
    const uint64_t context = row(RowKind::kContext);
    const uint64_t usable = total_ - (context <= kUsualContext ? std::min(context, total_) : 0);
    if (total_ == 0 || requested_ <= usable) return false;
    blame(request_.where);
    return conclude(
        Cause::kOversizedRequest,
        fmt::format("{} asks for {} at once, and even the empty card has only {}.", request_.where.location(),
                    format_bytes(requested_), format_bytes(requested_ > total_ ? total_ : usable)));
  }

  bool configured_limit() {
    // The cudaMallocAsync backend, which shows no segments, caps what is in use.
    const Totals& pool = device_.main().current;
    const uint64_t held = device_.fragmentation ? pool.reserved : pool.allocated;
    if (request_.limit == 0 || held + growth_ <= request_.limit || !free_is_known() || free_ < growth_) return false;
    verdict_.evidence.push_back(
        fmt::format("The pool held {} and needed {} more.", format_bytes(held), format_bytes(growth_)));
    return conclude(Cause::kConfiguredLimit,
                    fmt::format("The job capped its own pool at {}, while {} of the card was free.",
                                of_card(request_.limit), format_bytes(free_)));
  }

  bool card_had_room() {
    if (!request_.requested || !free_is_known()) return false;
    if (free_ < growth_ + (request_.error == kOutOfMemory ? kDriverSlack : 0)) return false;
    verdict_.out_of_memory = request_.error == kOutOfMemory;
    blame(request_.where);
    return conclude(Cause::kUndetermined,
                    fmt::format("The request failed although the card then showed {} free.", format_bytes(free_)));
  }

  bool other_process() {
    const uint64_t others = row(RowKind::kOtherProcesses);
    if (!decisive(others) || (device_.pool && outside_bytes() > others)) return false;
    show_shortfall();
    constexpr size_t kListed = 3;
    const std::vector<Neighbour>& neighbours = device_.ledger.neighbours;
    for (size_t index = 0; index < std::min(neighbours.size(), kListed) && neighbours[index].bytes != 0; ++index) {
      verdict_.evidence.push_back(
          fmt::format("Process {} holds {}.", neighbours[index].pid, format_bytes(neighbours[index].bytes)));
    }
    return conclude(Cause::kOtherProcess, fmt::format("Other processes hold {}.", of_card(others)));
  }

  bool library_starved() {
    if (request_.by_pool || !device_.pool) return false;
    show_shortfall();
    blame(request_.where);
    return conclude(Cause::kOutsideAllocator,
                    fmt::format("{} needed memory outside the framework's pool, which held {}.",
                                request_.requested ? request_.where.library : request_.call,
                                of_card(device_.pool->current.reserved)));
  }

  bool outside_pool() {
    if (!request_.by_pool || !decisive(outside_bytes())) return false;
    show_shortfall();
    const LedgerRow* largest = nullptr;
    for (const LedgerRow& row : device_.ledger.rows) {
      const bool outside =
          row.kind == RowKind::kLibrary || row.kind == RowKind::kDriverCache || row.kind == RowKind::kContext;
      if (outside && (largest == nullptr || row.bytes > largest->bytes)) largest = &row;
    }
    const auto holder = std::ranges::find_if(
        scene_.holders, [&](const Holder& candidate) { return candidate.groups.front().library == largest->name; });
    if (holder != scene_.holders.end()) blame(holder->where);
    return conclude(Cause::kOutsideAllocator,
                    fmt::format("This process holds {} outside the framework's pool. The largest part is {}, with {}.",
                                of_card(outside_bytes()), largest->name, format_bytes(largest->bytes)));
  }

  bool fragmentation() {
    const uint64_t holes = row(RowKind::kHoles);
    if (!request_.by_pool || !device_.fragmentation || holes + free_ < requested_) return false;
    if (holes < device_.main().current.reserved / 100 * kShareOfPoolPercent) return false;
    const Fragmentation& map = *device_.fragmentation;
    show_shortfall();
    std::string summary = fmt::format("The pool has {} idle in {}, the largest {}.", format_bytes(holes),
                                      format_count(map.hole_count, "hole"), format_bytes(map.largest_hole));
    const auto own_lane = map.largest_hole_by_lane.find(request_.lane);
    const uint64_t usable = own_lane != map.largest_hole_by_lane.end() ? own_lane->second : 0;
    if (map.largest_hole >= requested_ && usable < requested_) {
      summary += " Those that fit belong to another stream or a private pool.";
    }
    if (!map.pins.empty() && map.pins.front().frame) {
      const Pin& pin = map.pins.front();
      verdict_.line = pin.frame;
      summary += fmt::format(" {} pins {} of that with {} ({}).", pin.frame->location(), format_bytes(pin.hole_bytes),
                             format_count(pin.count, "block"), format_bytes(pin.bytes));
    }
    return conclude(Cause::kFragmentation, summary);
  }

  bool too_little_known() {
    if (scene_.pool_hidden && !device_.pool) {
      show_shortfall();
      return conclude(
          Cause::kUndetermined,
          "The card is full, but the framework's pool is not followed, so tensors cannot be told from holes.");
    }
    // An unmeasured context is in there too, and is no mystery.
    const uint64_t unexplained = row(RowKind::kUnexplained);
    const uint64_t context = device_.ledger.bytes(RowKind::kContext) ? 0 : std::min(kUsualContext, total_ / 3);
    if (total_ != 0 && !decisive(unexplained - std::min(unexplained, context))) return false;
    show_shortfall();
    return conclude(Cause::kUndetermined,
                    fmt::format("No recorded call accounts for {}: it may be other processes, or this one's context.",
                                of_card(unexplained)));
  }

  bool capacity() {
    show_shortfall();
    const Holder* top = top_holder();
    const uint64_t context = row(RowKind::kContext);
    std::string summary = "The job needs more than the card has.";
    if (top != nullptr && (context <= kUsualContext || top->bytes >= context)) {
      blame(top->where);
      summary += fmt::format(" {} holds {} in {}.", top->where.location(), of_card(top->bytes),
                             format_count(top->count, "block"));
    } else if (context != 0) {
      summary += fmt::format(" Its context, with code and kernels' local memory, holds {}.", of_card(context));
    }
    return conclude(Cause::kCapacity, summary);
  }

  const FailureScene& scene_;
  const RefusedRequest& request_;
  const DeviceReport& device_;
  const uint64_t total_;
  const uint64_t requested_;
  const uint64_t growth_;
  const uint64_t free_;
  const uint64_t shortfall_;
  Verdict verdict_;
};

}  // namespace

Verdict judge_failure(const FailureScene& scene) { return Judge(scene).decide(); }

}  // namespace whyoom
