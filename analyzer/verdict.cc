#include "analyzer/verdict.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/catalog.h"
#include "analyzer/symbols/ownership.h"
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

// BFC always has a limit. This tells the one that a framework picks unasked from one that the job set.
bool has_default_limit(const RefusedRequest& request, uint64_t total, uint64_t spare) {
  if (request.limit == 0 || !uses_bfc(request.framework)) return false;
  // JAX takes three quarters. TensorFlow leaves a fixed reserve, and its old versions a share.
  if (request.framework == "jax") return request.limit >= total / 100 * 74;
  return spare <= (total < 2 * kGiB ? 300 * kMiB : std::max(1800 * kMiB, total / 100 * 6)) + kDriverSlack;
}

class Judge {
 public:
  explicit Judge(const FailureScene& scene)
      : scene_(scene),
        request_(scene.request),
        device_(scene.device),
        total_(device_.total_bytes),
        requested_(request_.requested.value_or(0)),
        growth_(std::max(request_.growth, requested_)),
        held_(held_by_pool()),
        headroom_(request_.limit - std::min(request_.limit, held_)),
        default_limit_(
            has_default_limit(request_, total_, row(RowKind::kFree) - std::min(row(RowKind::kFree), headroom_))),
        free_(default_limit_ ? std::min(row(RowKind::kFree), headroom_) : row(RowKind::kFree)),
        shortfall_(growth_ > free_ ? growth_ - free_ : 1) {}

  Verdict decide() && {
    verdict_.out_of_memory = true;
    using Rule = bool (Judge::*)();
    for (const Rule rule :
         {&Judge::pinned_host, &Judge::other_error, &Judge::oversized, &Judge::configured_limit, &Judge::card_had_room,
          &Judge::other_process, &Judge::library_starved, &Judge::other_framework, &Judge::outside_pool,
          &Judge::fragmentation, &Judge::too_little_known, &Judge::capacity}) {
      if ((this->*rule)()) break;
    }
    return std::move(verdict_);
  }

 private:
  uint64_t row(RowKind kind, std::string_view framework = {}) const {
    return std::max<int64_t>(device_.ledger.bytes(kind, framework).value_or(0), 0);
  }
  uint64_t held_by_pool() const {
    const PoolReport* pool = device_.find_pool(request_.heap);
    const Totals& totals = pool != nullptr ? pool->current : device_.main().current;
    // The cudaMallocAsync backend, which shows no segments, caps what is in use.
    return device_.fragmentation ? totals.reserved : totals.allocated;
  }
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
    if (free_ < row(RowKind::kFree)) {
      return verdict_.evidence.push_back(
          fmt::format("The pool held {} of its limit of {}; the card's last {} is outside that.", format_bytes(held_),
                      format_bytes(request_.limit), format_bytes(row(RowKind::kFree) - free_)));
    }
    verdict_.evidence.push_back(fmt::format("The request needed {} from the driver, and {} was free.",
                                            format_bytes(growth_), format_bytes(free_)));
  }

  void show_host_limits() {
    if (!device_.host_limits) return;
    const HostLimits& limits = *device_.host_limits;
    const auto limit = [](const std::optional<uint64_t>& bytes) { return bytes ? format_bytes(*bytes) : "none"; };
    std::string text;
    if (limits.total && limits.available) {
      text =
          fmt::format("Host RAM: {} available of {}. ", format_bytes(*limits.available), format_bytes(*limits.total));
    }
    const std::string used =
        limits.cgroup_limit && limits.cgroup_usage ? ", with " + format_bytes(*limits.cgroup_usage) + " used" : "";
    verdict_.evidence.push_back(fmt::format("{}Cgroup limit: {}{}. Lock limit: {}.", text, limit(limits.cgroup_limit),
                                            used, limit(limits.lock_limit)));
  }

  // Returns whether an integrated GPU's pool explains the host's shortage.
  bool blame_sharer(std::string& summary) const {
    const DeviceReport* gpu = scene_.sharer;
    if (gpu == nullptr || !gpu->pool || gpu->pool->current.reserved < gpu->total_bytes / 2) return false;
    const Totals& pool = gpu->pool->current;
    summary += fmt::format(" The host shares its {} with GPU {}, whose pool had reserved {} ({}) and was using {}.",
                           format_bytes(gpu->total_bytes), gpu->device, format_bytes(pool.reserved),
                           format_share(pool.reserved, gpu->total_bytes), format_bytes(pool.allocated));
    if (std::ranges::any_of(gpu->pools,
                            [](const PoolReport& one) { return one.grows == false && one.current.reserved != 0; })) {
      summary += " Memory growth was not in effect.";
    }
    return true;
  }

  bool pinned_host() {
    // Depending on the platform, pages that cannot be locked are reported as any of these. 0 is a pool's own refusal.
    constexpr uint32_t kShortages[] = {0, kInvalidValue, kOutOfMemory, kOperatingSystem, kUnknownError};
    if (request_.device != kHost || std::ranges::count(kShortages, request_.error) == 0) return false;
    if (request_.error == kInvalidValue && request_.call.starts_with("cuMemCreate")) return false;
    if (request_.error != 0) verdict_.evidence.push_back(fmt::format("{} returned {}.", request_.call, error_text()));
    if (request_.limit != 0 && growth_ > headroom_) {
      verdict_.evidence.push_back(fmt::format("The pinned pool is capped at {}.", format_bytes(request_.limit)));
    }
    show_host_limits();
    std::string summary = "Pinned host memory was refused, not GPU memory.";
    if (blame_sharer(summary)) return conclude(Cause::kPinnedHost, summary);
    summary += fmt::format(" The process had {} pinned.",
                           format_bytes(std::max(device_.driver.current.reserved, device_.main().current.reserved)));
    if (const Holder* top = top_holder()) {
      summary += fmt::format(" {} holds {}.", top->where.name(), format_bytes(top->bytes));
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
    if (default_limit_ && requested_ > request_.limit && requested_ <= usable &&
        !decisive(row(RowKind::kOtherProcesses))) {
      blame(request_.where);
      return conclude(Cause::kOversizedRequest,
                      fmt::format("{} asks for {} at once, and the whole pool is limited to {}.", request_.where.name(),
                                  format_bytes(requested_), format_bytes(request_.limit)));
    }
    if (total_ == 0 || requested_ <= usable) return false;
    blame(request_.where);
    return conclude(Cause::kOversizedRequest,
                    fmt::format("{} asks for {} at once, and even the empty card has only {}.", request_.where.name(),
                                format_bytes(requested_), format_bytes(requested_ > total_ ? total_ : usable)));
  }

  bool configured_limit() {
    if (request_.limit == 0 || default_limit_ || growth_ <= headroom_ || !free_is_known() || free_ < growth_)
      return false;
    const PoolReport* pool = device_.find_pool(request_.heap);
    const bool taken_whole = pool != nullptr && pool->grows == false;
    verdict_.evidence.push_back(fmt::format("The pool {} {} and needed {} more.", taken_whole ? "had in use" : "held",
                                            format_bytes(taken_whole ? pool->current.allocated : held_),
                                            format_bytes(growth_)));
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

  bool other_framework() {
    const PoolReport* rival = nullptr;
    for (const PoolReport& pool : device_.pools) {
      if (pool.framework != request_.framework && (rival == nullptr || pool.current.reserved > rival->current.reserved))
        rival = &pool;
    }
    if (!request_.by_pool || rival == nullptr || !decisive(rival->current.reserved)) return false;
    if (rival->current.reserved < held_ && !decisive(row(RowKind::kHoles, rival->framework))) return false;
    show_shortfall();
    return conclude(Cause::kOutsideAllocator,
                    fmt::format("{} asked, but {}'s pool in the same process holds {} and uses {} of that.",
                                framework_title(request_.framework), framework_title(rival->framework),
                                of_card(rival->current.reserved), format_bytes(rival->current.allocated)));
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
    const uint64_t holes = row(RowKind::kHoles, request_.framework);
    if (!request_.by_pool || !device_.fragmentation || holes + free_ < requested_) return false;
    if (holes < held_ / 100 * kShareOfPoolPercent) return false;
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
    if (device_.integrated && unexplained < device_.main().current.reserved) return false;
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
      summary +=
          fmt::format(" {} holds {} in {}.", top->where.name(), of_card(top->bytes), format_count(top->count, "block"));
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
  const uint64_t held_;      // by the pool that refused
  const uint64_t headroom_;  // under its limit
  const bool default_limit_;
  const uint64_t free_;  // that the request could have had
  const uint64_t shortfall_;
  Verdict verdict_;
};

}  // namespace

Verdict judge_failure(const FailureScene& scene) { return Judge(scene).decide(); }

}  // namespace whyoom
