#include "analyzer/explain/judge.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/units.h"

namespace whyoom {

Judge::Judge(const FailureScene& scene)
    : scene_(scene),
      request_(scene.request),
      device_(scene.device),
      stated_(device_.stated ? *device_.stated : trace::Statement::default_instance()),
      total_(device_.total_bytes),
      requested_(request_.requested.value_or(0)),
      growth_(std::max(request_.growth, requested_)),
      held_(held_by_pool()),
      headroom_(less(request_.limit, held_)),
      default_limit_(has_default_limit()),
      free_(free_for_request()),
      shortfall_(std::max<uint64_t>(less(growth_, free_), 1)) {}

uint64_t Judge::row(RowKind kind, std::string_view framework) const {
  return std::max<int64_t>(device_.ledger.bytes(kind, framework).value_or(0), 0);
}

uint64_t Judge::held_by_pool() const {
  if (device_.stated && !device_.fragmentation)
    return stated_.has_reserved() ? stated_.reserved() : stated_.allocated() + row(RowKind::kHoles);
  // The cudaMallocAsync backend, which shows no segments, caps what is in use.
  if (!device_.fragmentation) return device_.main().current.allocated;
  const PoolReport* pool = device_.find_pool(request_.heap);
  return (pool != nullptr ? pool->current : device_.main().current).reserved;
}

std::optional<uint64_t> Judge::free_on_card() const {
  if (free_is_known()) return row(RowKind::kFree);
  if (stated_.has_free_at_start() && !stated_.growth_refused()) return less(stated_.free_at_start(), held_);
  return std::nullopt;
}

// BFC always has a limit. This tells the one that a framework picks unasked from one that the job set.
bool Judge::has_default_limit() const {
  if (request_.limit == 0 || !uses_bfc(request_.framework)) return false;
  // JAX takes three quarters. TensorFlow leaves a fixed reserve, and its old versions a share.
  if (request_.framework == "jax") return request_.limit >= total_ / 100 * 74;
  const uint64_t reserve = total_ < 2 * kGiB ? 300 * kMiB : std::max(1800 * kMiB, total_ / 100 * 6);
  return less(free_on_card().value_or(0), headroom_) <= reserve + kDriverSlack;
}

uint64_t Judge::free_for_request() const {
  const std::optional<uint64_t> free = free_on_card();
  if (!default_limit_) return free.value_or(0);
  // A pool that was refused with room under its limit was refused by the card.
  if (!free_is_known() && (stated_.growth_refused() || headroom_ >= growth_)) return 0;
  return std::min(free.value_or(headroom_), headroom_);
}

bool Judge::decisive(uint64_t bytes) const {
  return total_ != 0 && bytes >= shortfall_ && bytes >= total_ / 100 * kShareOfCardPercent;
}

uint64_t Judge::others_bytes() const {
  // What TensorFlow finds in use at its start includes its own context.
  return less(row(RowKind::kOtherProcesses), stated_.has_free_at_start() ? kUsualContext / 2 : 0);
}

uint64_t Judge::outside_bytes() const {
  const uint64_t context = row(RowKind::kContext);
  return row(RowKind::kLibrary) + row(RowKind::kDriverCache) + (context > kUsualContext ? context : 0);
}

// An unmeasured context is in "unexplained" too, and is no mystery.
uint64_t Judge::mystery_bytes() const {
  const uint64_t context = device_.ledger.bytes(RowKind::kContext) ? 0 : std::min(kUsualContext, total_ / 3);
  return less(row(RowKind::kUnexplained), context);
}

const Holder* Judge::top_holder() const {
  const auto top = std::ranges::find(scene_.holders, false, &Holder::managed);
  if (top == scene_.holders.end() || (stated_.other_moment() && !device_.fragmentation)) return nullptr;
  const bool nameless = scene_.one_moment && top->where.frames.empty() && top->where.op.empty();
  return nameless ? nullptr : &*top;
}

std::string Judge::of_card(uint64_t bytes) const {
  if (total_ == 0) return format_bytes(bytes);
  return fmt::format("{} ({} of the card)", format_bytes(bytes), format_share(bytes, total_));
}

std::string Judge::error_text() const {
  return request_.error_name.empty() ? fmt::format("error {}", request_.error) : request_.error_name;
}

std::string Judge::asker() const {
  return request_.where.frames.empty() && request_.where.op.empty() ? "The job" : request_.where.name();
}

bool Judge::conclude(Cause cause, std::string summary) {
  verdict_.cause = cause;
  verdict_.summary = std::move(summary);
  return true;
}

void Judge::blame(const Attribution& where) {
  if (!where.frames.empty()) verdict_.line = where.frames.front();
}

void Judge::show_shortfall() {
  if (!request_.requested || !free_is_known()) return;
  if (default_limit_ && held_ > request_.limit) {
    return verdict_.evidence.push_back(
        fmt::format("The pool held {}, past its limit of {}, and {} of the card was free.", format_bytes(held_),
                    format_bytes(request_.limit), format_bytes(row(RowKind::kFree))));
  }
  if (free_ < row(RowKind::kFree)) {
    return verdict_.evidence.push_back(
        fmt::format("The pool held {} of its limit of {}; the card's last {} is outside that.", format_bytes(held_),
                    format_bytes(request_.limit), format_bytes(row(RowKind::kFree) - free_)));
  }
  verdict_.evidence.push_back(fmt::format("The request needed {} from the driver, and {} was free.",
                                          format_bytes(growth_), format_bytes(free_)));
}

}  // namespace whyoom
