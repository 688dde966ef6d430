#include <fmt/core.h>

#include "analyzer/explain/judge.h"
#include "analyzer/memory/bfc_map.h"
#include "analyzer/units.h"
#include "trace_format/size.h"

namespace whyoom {
namespace {

// 40 GiB for an "A100-PCIE-40GB". It is a label, and so only grounds for doubt.
uint64_t bytes_in_name(std::string_view name) {
  const size_t unit = name.find("GB");
  if (unit == std::string_view::npos) return 0;
  const size_t start = name.substr(0, unit).find_last_not_of("0123456789") + 1;
  return parse_size(name.substr(start, unit + 2 - start)).value_or(0);
}

}  // namespace

// An exception frees tensors as it unwinds, so room in a later heap says nothing of the failure.
bool Judge::heap_is_stale() {
  if (!stated_.other_moment() || !device_.fragmentation) return false;
  // Without its limit, a pool that is full now may still have been able to grow.
  if (request_.requested && request_.limit != 0 && row(RowKind::kHoles) + headroom_ < requested_) return false;
  blame(request_.where);
  return conclude(Cause::kUndetermined,
                  "The heap shown is from another moment than the failure, and does not explain it.");
}

// Much of the card is neither the pool's nor free, and the message has no list of processes.
bool Judge::taken_outside_pool() {
  if (!device_.stated || !request_.by_pool || !device_.ledger.bytes(RowKind::kLiveTensors)) return false;
  std::string taken;
  if (free_is_known()) {
    // A message that is cut before the pool's size leaves its holes in there too. The driver's own pool has none.
    const bool holes_known =
        stated_.has_reserved() || device_.ledger.bytes(RowKind::kHoles) || request_.call == "cudaMallocAsync";
    if (!holes_known || !decisive(mystery_bytes())) return false;
    show_shortfall();
    taken = of_card(row(RowKind::kUnexplained));
  } else {
    const uint64_t withheld = less(headroom_, growth_);
    const bool held_is_known = stated_.has_reserved() || BfcMap(stated_.map()).is_nearly_solid();
    if (!uses_bfc(request_.framework) || !request_.requested || !held_is_known || withheld <= kUsualContext ||
        withheld < request_.limit / 100 * kShareOfCardPercent) {
      return false;
    }
    verdict_.evidence.push_back(fmt::format("The pool could not grow past {}, though its limit was {}.",
                                            format_bytes(held_), format_bytes(request_.limit)));
    taken = "at least " + format_bytes(withheld);
  }
  verdict_.evidence.emplace_back(
      "The log lists no processes, so it could also be another library in this one. nvidia-smi tells them apart.");
  return conclude(Cause::kOtherProcess,
                  fmt::format("Something outside the job's pool holds {}, most likely other processes.", taken));
}

bool Judge::pool_is_full() {
  const uint64_t size = stated_.has_reserved() || device_.fragmentation ? held_ : request_.limit;
  if (size != 0 && size < bytes_in_name(device_.name) / 100 * 70) {
    return conclude(
        Cause::kUndetermined,
        fmt::format("The pool is full at {}, far below the size in the card's name: the job may have capped "
                    "its pool, or other processes may hold the rest.",
                    format_bytes(size)));
  }
  std::string summary = size != 0 ? fmt::format("The job needs more than its pool of {}.", format_bytes(size))
                                  : "The job needs more than its pool has.";
  if (const uint64_t tensors = row(RowKind::kLiveTensors); tensors != 0)
    summary += fmt::format(" Live tensors take {}.", format_bytes(tensors));
  if (stated_.has_program_bytes())
    summary += fmt::format(" The compiled program needs {}.", format_bytes(stated_.program_bytes()));
  if (total_ == 0) {
    verdict_.evidence.emplace_back(
        "The card's size is not shown. If the pool is much smaller, it was capped, or other processes hold the rest.");
  }
  return conclude(Cause::kCapacity, summary);
}

bool Judge::by_map_alone() {
  const BfcMap map(stated_.map());
  const bool small_pool = request_.limit != 0 && decisive(less(total_, request_.limit + kUsualContext));
  if (!map.drawn || device_.ledger.bytes(RowKind::kHoles) || small_pool) return false;
  verdict_.evidence.push_back(
      fmt::format("The pool's map has {} of 100 cells free, at most {} in a row.", map.free_cells, map.longest_run));
  constexpr uint64_t kNearlyEmpty = 95;
  if (map.longest_run >= kNearlyEmpty) {
    if (stated_.growth_refused() || request_.limit != 0) return false;
    blame(request_.where);
    return conclude(Cause::kOversizedRequest, asker() + " asks for more at once than the nearly empty pool can give.");
  }
  // The map spans only the regions taken so far. Unless the driver refused more, that is the pool's whole limit.
  const uint64_t cell = stated_.has_reserved() ? stated_.reserved() / BfcMap::kCells
                        : request_.limit != 0 && !stated_.growth_refused()
                            ? request_.limit / BfcMap::kCells
                            : stated_.allocated() / (BfcMap::kCells - std::min(map.free_cells, kNearlyEmpty));
  if (cell != 0 && request_.requested) {
    if (map.longest_run * cell >= requested_ && !map.is_solid()) return false;
    if (map.free_cells * cell >= requested_ && !map.is_nearly_solid()) {
      return conclude(Cause::kFragmentation,
                      fmt::format("The pool has at least {} idle, in pieces that the request cannot use.",
                                  format_bytes(map.free_cells * cell)));
    }
    if ((map.free_cells + 2 * map.runs) * cell < requested_) return pool_is_full();
  }
  // JAX caps its pool unasked, so with no size at all only a solid map says that the job outgrew it.
  const bool has_scale = cell != 0 || stated_.has_program_bytes() || request_.framework != "jax";
  return (map.is_solid() || (has_scale && (map.is_nearly_solid() || map.has_one_gap()))) && pool_is_full();
}

bool Judge::card_unknown() {
  const bool has_tensors = device_.pool && (stated_.has_allocated() || device_.fragmentation);
  const bool has_pool_size = device_.ledger.bytes(RowKind::kHoles).has_value();
  const bool is_bfc = uses_bfc(request_.framework);
  const bool complete = request_.requested && has_tensors && (free_is_known() || (is_bfc && has_pool_size));
  const bool brimful = has_tensors && row(RowKind::kLiveTensors) >= total_ / 100 * 90;
  if (total_ != 0 && (complete || brimful || !device_.stated)) return false;
  if (is_bfc && has_tensors && has_pool_size) {
    const bool no_holes = row(RowKind::kHoles) < held_ / 100;
    const bool may_be_oversized = request_.limit == 0 && requested_ > held_;
    if (request_.requested ? !may_be_oversized : no_holes) return pool_is_full();
  }
  if (default_limit_ && stated_.program_bytes() > request_.limit) return pool_is_full();

  blame(request_.where);
  show_shortfall();
  if (stated_.has_program_bytes())
    verdict_.evidence.push_back(fmt::format("The compiled program needs {}.", format_bytes(stated_.program_bytes())));
  if (total_ == 0 && held_ != 0 && free_is_known()) {
    verdict_.evidence.push_back(
        fmt::format("If the card has little more than {}, the job needs more than it has. Add the job's log to decide.",
                    format_bytes(held_ + free_)));
  }
  const char* missing = !request_.requested && !has_tensors ? "the size of the request, or what held the memory"
                        : !request_.requested               ? "the size of the request"
                        : total_ == 0                       ? "the card's size, or what else was using it"
                        : !has_tensors                      ? "what held the memory"
                                                            : "how much was free";
  const std::string held = held_ != 0 ? fmt::format("The pool held {}, but the", format_bytes(held_)) : "The";
  return conclude(Cause::kUndetermined, fmt::format("{} input does not show {}.", held, missing));
}

}  // namespace whyoom
