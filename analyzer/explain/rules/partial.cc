// Causes for inputs that show only part of the card, such as logs and snapshots.
#include <algorithm>

#include "analyzer/explain/rules/rules.h"
#include "analyzer/memory/bfc_map.h"
#include "analyzer/whatif/allocator.h"
#include "trace_format/size.h"

namespace whyoom::rules {
namespace {

// 40 GiB for an "A100-PCIE-40GB". It is a label, and so only grounds for doubt.
uint64_t bytes_in_name(std::string_view name) {
  const size_t unit = name.find("GB");
  if (unit == std::string_view::npos) return 0;
  const size_t start = name.substr(0, unit).find_last_not_of("0123456789") + 1;
  return parse_size(name.substr(start, unit + 2 - start)).value_or(0);
}

std::optional<uint64_t> program_bytes(const Facts& job) {
  return only_if(job.stated.has_program_bytes(), job.stated.program_bytes());
}

std::vector<Message> map_evidence(const Facts& job) {
  const BfcMap map(job.stated.map());
  if (!map.drawn || job.memory.knows(RowKind::kHoles)) return {};
  return {{"partial.map", map.free_cells, map.longest_run}};
}

Finding pool_is_full(const Facts& job, std::vector<Message> evidence) {
  const uint64_t size = job.stated.has_reserved() || job.memory.fragmentation ? job.need.held : job.request.limit;
  if (size != 0 && !at_least(size, 70, bytes_in_name(job.memory.name)))
    return decide(Cause::kUndetermined, {"partial.small_pool", size}, {}, evidence);
  if (job.memory.total_bytes == 0) evidence.emplace_back("partial.no_card");
  return decide(Cause::kCapacity,
                {"capacity.pool", nonzero(size), nonzero(job.row(RowKind::kLiveTensors)), program_bytes(job)}, {},
                evidence);
}

}  // namespace

// An exception frees tensors as it unwinds, so room in a later heap says nothing of the failure.
Result stale_heap(const Facts& job) {
  if (!job.stated.other_moment() || !job.memory.fragmentation) return std::nullopt;
  // Without its limit, a pool that is full now may still have been able to grow.
  if (job.request.limit != 0 && job.row(RowKind::kHoles) + job.need.headroom < job.need.requested) return std::nullopt;
  return decide(Cause::kUndetermined, "partial.stale", job.request.where.line());
}

// Much of the card is neither the pool's nor free, and the message has no list of processes.
Result taken_outside_pool(const Facts& job) {
  const RefusedRequest& request = job.request;
  if (!job.memory.stated || !request.by_pool || !job.memory.knows(RowKind::kLiveTensors)) return std::nullopt;
  Finding finding = decide(Cause::kOtherProcess, {}, {}, job.shortfall_evidence());
  if (job.memory.knows(RowKind::kFree)) {
    // A message that is cut before the pool's size leaves its holes in there too. The driver's own pool has none.
    const bool holes_known =
        job.stated.has_reserved() || job.memory.knows(RowKind::kHoles) || request.call == "cudaMallocAsync";
    if (!holes_known || !job.is_decisive(job.unexplained_bytes())) return std::nullopt;
    finding.summary = {"partial.taken", false, job.share(job.row(RowKind::kUnexplained))};
  } else {
    const uint64_t withheld = less(job.need.headroom, job.need.growth);
    const bool held_is_known = job.stated.has_reserved() || BfcMap(job.stated.map()).is_nearly_solid();
    if (!uses_bfc(request.framework) || !request.requested || !held_is_known || withheld <= kUsualContext ||
        !at_least(withheld, 20, request.limit))
      return std::nullopt;
    finding.evidence.emplace_back("partial.stunted", job.need.held, request.limit);
    finding.summary = {"partial.taken", true, Share{withheld}};
  }
  finding.evidence.emplace_back("partial.no_processes");
  return finding;
}

Result map_alone(const Facts& job) {
  constexpr uint64_t kNearlyEmpty = 95;
  const RefusedRequest& request = job.request;
  const trace::Statement& stated = job.stated;
  const BfcMap map(stated.map());
  const bool small_pool =
      request.limit != 0 && job.is_decisive(less(job.memory.total_bytes, request.limit + kUsualContext));
  if (!map.drawn || job.memory.knows(RowKind::kHoles) || small_pool) return std::nullopt;
  if (map.longest_run >= kNearlyEmpty) {
    if (stated.growth_refused() || request.limit != 0) return std::nullopt;
    return decide(Cause::kOversizedRequest, {"oversized.empty_pool", only_if(request.where.is_known(), request.where)},
                  request.where.line(), map_evidence(job));
  }
  // The map spans only the regions taken so far. Unless the driver refused more, that is the pool's whole limit.
  const uint64_t cell = stated.has_reserved() ? stated.reserved() / BfcMap::kCells
                        : request.limit != 0 && !stated.growth_refused()
                            ? request.limit / BfcMap::kCells
                            : stated.allocated() / (BfcMap::kCells - std::min(map.free_cells, kNearlyEmpty));
  if (cell != 0 && request.requested) {
    if (map.longest_run * cell >= job.need.requested && !map.is_solid()) return std::nullopt;
    if (map.free_cells * cell >= job.need.requested && !map.is_nearly_solid())
      return decide(Cause::kFragmentation, {"holes.at_least", map.free_cells * cell}, {}, map_evidence(job));
    if ((map.free_cells + 2 * map.runs) * cell < job.need.requested) return pool_is_full(job, map_evidence(job));
  }
  // Where a pool is capped unasked and no size at all is given, only a solid map says that the job outgrew it.
  const bool has_scale =
      cell != 0 || stated.has_program_bytes() || !allocator_of(request.framework).traits.leaves_a_share;
  return only_if(map.is_solid() || (has_scale && (map.is_nearly_solid() || map.has_one_gap())),
                 pool_is_full(job, map_evidence(job)));
}

Result card_unknown(const Facts& job) {
  const RefusedRequest& request = job.request;
  const MemoryState& memory = job.memory;
  const Shortage& need = job.need;
  const bool has_tensors = memory.pool && (job.stated.has_allocated() || memory.fragmentation);
  const bool has_regions = uses_bfc(request.framework) && memory.knows(RowKind::kHoles);
  const bool complete = request.requested && has_tensors && (memory.knows(RowKind::kFree) || has_regions);
  const bool nearly_full = has_tensors && at_least(job.row(RowKind::kLiveTensors), 90, memory.total_bytes);
  if (memory.total_bytes != 0 && (complete || nearly_full || !memory.stated)) return std::nullopt;

  const bool may_be_oversized = request.limit == 0 && need.requested > need.held;
  const bool is_full = request.requested ? !may_be_oversized : job.row(RowKind::kHoles) < need.held / 100;
  std::vector<Message> evidence = map_evidence(job);
  if ((has_regions && has_tensors && is_full) || (need.default_limit && job.stated.program_bytes() > request.limit))
    return pool_is_full(job, evidence);
  evidence.append_range(job.shortfall_evidence());
  if (job.stated.has_program_bytes()) evidence.emplace_back("partial.program", job.stated.program_bytes());
  if (memory.total_bytes == 0 && need.held != 0 && memory.knows(RowKind::kFree))
    evidence.emplace_back("partial.if_card", need.held + need.free);
  const Message missing = !request.requested        ? Message("missing.request", !has_tensors)
                          : memory.total_bytes == 0 ? "missing.card"
                          : !has_tensors            ? "missing.holders"
                                                    : "missing.free";
  return decide(Cause::kUndetermined, {"partial.missing", nonzero(need.held), missing}, request.where.line(), evidence);
}

}  // namespace whyoom::rules
