// One row of the ledger holds what the request lacked.
#include <algorithm>
#include <ranges>

#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {
namespace {

// Every job pays for a context, so only an unusual one counts.
uint64_t outside_bytes(const Facts& job) {
  const uint64_t context = job.row(RowKind::kContext);
  return job.row(RowKind::kLibrary) + job.row(RowKind::kDriverCache) + (context > kUsualContext ? context : 0);
}

Finding aside(Cause cause, Message summary, std::optional<Frame> line = {}) {
  return {.summary = std::move(summary), .line = std::move(line), .cause = cause};
}

// Names the finding where some pool's idle memory would have met the request.
Finding if_starved(const Facts& job, const Finding& finding) {
  uint64_t idle = 0;
  for (const PoolReport& pool : job.memory.pools)
    idle = std::max(idle, pool.heap != job.request.heap ? pool.idle() : 0);
  return idle >= job.need.shortfall && at_least(idle, 2, job.memory.total_bytes)
             ? named("starved_library", idle, finding)
             : finding;
}

}  // namespace

Result page_cache(const Facts& job) {
  const uint64_t cache = job.row(RowKind::kPageCache);
  if (!job.is_decisive(cache)) return std::nullopt;
  Finding finding = decide(Cause::kUndetermined, {"card.page_cache", job.share(cache)}, {}, job.shortfall_evidence());
  finding.fixes.push_back({"fix.drop_page_cache"});
  return finding;
}

Result other_process(const Facts& job) {
  constexpr size_t kListed = 3;
  const uint64_t others = job.row(RowKind::kOtherProcesses);
  Finding finding = named("other_process", others, aside(Cause::kOtherProcess, {"others.hold", job.share(others)}));
  finding.decisive =
      !job.cause && job.is_decisive(job.others_bytes()) && (!job.memory.pool || outside_bytes(job) <= others);
  if (!finding.decisive && (others < job.need.shortfall || !at_least(others, 5, job.memory.total_bytes)))
    return std::nullopt;
  if (finding.decisive) finding.evidence = job.shortfall_evidence();
  for (const Neighbour& process : job.memory.ledger.neighbours | std::views::take(kListed)) {
    if (process.bytes != 0) finding.evidence.emplace_back("others.process", process.pid, process.bytes);
  }
  if (job.stated.has_free_at_start())
    finding.summary = {"others.before_start", job.share(others), job.stated.free_at_start()};
  return finding;
}

Result library_starved(const Facts& job) {
  const RefusedRequest& request = job.request;
  if (request.by_pool || ((job.memory.stated || !job.memory.pool) && job.stated.library().empty())) return std::nullopt;
  const std::string& who = request.requested || job.memory.stated ? request.where.library : request.call;
  const Message summary =
      job.memory.pool ? Message("outside.starved", who, job.share(job.memory.held())) : Message("outside.no_pool", who);
  return if_starved(job, decide(Cause::kOutsideAllocator, summary, request.where.line(), job.shortfall_evidence()));
}

Result other_framework(const Facts& job) {
  const PoolReport* rival = job.memory.largest_pool_besides(job.request.framework);
  if (!job.request.by_pool || rival == nullptr || !job.is_decisive(rival->held())) return std::nullopt;
  if (rival->held() < job.need.held && !job.is_decisive(job.row(RowKind::kHoles, rival->framework)))
    return std::nullopt;
  const Message summary{"outside.rival", title_of(job.request.framework), title_of(rival->framework),
                        job.share(rival->held()), rival->in_use()};
  return if_starved(job, decide(Cause::kOutsideAllocator, summary, {}, job.shortfall_evidence()));
}

Result outside_pool(const Facts& job) {
  const MemoryState& memory = job.memory;
  const LedgerRow* largest = memory.largest_row_outside_pool();
  if (!memory.pool || largest == nullptr) return std::nullopt;
  const uint64_t bytes = job.row(RowKind::kLibrary) + job.row(RowKind::kDriverCache) + job.row(RowKind::kContext);
  const auto holder = std::ranges::find_if(job.holders, [&](const Holder& one) {
    return !largest->library.empty() && one.groups.front().library == largest->library;
  });
  const std::optional<Frame> line = holder != job.holders.end() ? holder->where.line() : std::nullopt;
  if (!job.cause && job.request.by_pool && job.is_decisive(outside_bytes(job))) {
    const Share outside = job.share(outside_bytes(job));
    if (memory.stated && !memory.fragmentation && !job.stated.has_reserved())
      return decide(Cause::kUndetermined, {"outside.or_holes", outside}, {}, job.shortfall_evidence());
    const Message summary{"outside.held", outside, memory.stated ? Message() : largest->name, largest->bytes};
    return named("library_overhead", bytes, decide(Cause::kOutsideAllocator, summary, line, job.shortfall_evidence()));
  }
  const uint64_t avoidable = bytes - std::min(job.row(RowKind::kContext), kUsualContext);
  if (bytes < job.need.shortfall || !at_least(avoidable, 5, memory.total_bytes)) return std::nullopt;
  return named(
      "library_overhead", bytes,
      aside(Cause::kOutsideAllocator, {"outside.held", job.share(bytes), largest->name, largest->bytes}, line));
}

Result fragmentation(const Facts& job) {
  const Shortage& need = job.need;
  const std::optional<Fragmentation>& map = job.memory.fragmentation;
  const uint64_t holes = job.row(RowKind::kHoles, job.request.framework);
  if (!job.request.by_pool || !job.request.requested || (!map && !job.memory.stated) || holes == 0) return std::nullopt;
  // On a card of unknown size, what is free may be the least of it.
  if (holes + (job.memory.total_bytes != 0 || need.default_limit ? need.free : 0) < need.requested) return std::nullopt;
  // One moment cannot show that the job would have asked for more, so there it takes less that holes alone would do.
  const bool narrowly = !at_least(holes, 10, need.held);
  if (narrowly && !(job.store.coverage.one_moment && holes >= need.requested && at_least(holes, 3, need.held)))
    return std::nullopt;
  Finding finding = named("fragmentation", holes, decide(Cause::kFragmentation, {}, {}, job.shortfall_evidence()));
  if (narrowly) finding.evidence.emplace_back("holes.narrowly", Share{holes, need.held});
  if (!map) {
    finding.summary = {"holes.stated", holes, only_if(job.stated.has_largest_hole(), job.stated.largest_hole())};
    return finding;
  }
  Message pinned;
  if (!map->pins.empty() && map->pins.front().frame) {
    const Pin& pin = map->pins.front();
    finding.line = pin.frame;
    pinned = {"holes.pinned", pin.frame, pin.hole_bytes, pin.count, pin.bytes};
  }
  finding.summary = {"holes.mapped",
                     holes,
                     map->hole_count,
                     map->largest_hole,
                     map->fits_only_elsewhere(job.request.lane, need.requested),
                     pinned};
  return finding;
}

Result too_little_known(const Facts& job) {
  const auto unknown = [&](Message summary) {
    return decide(Cause::kUndetermined, std::move(summary), {}, job.shortfall_evidence());
  };
  if (job.store.coverage.pool_hidden && !job.memory.pool) return unknown("card.pool_hidden");
  // Tensors that have no row exceed the card.
  if (job.stated.has_allocated() && !job.memory.knows(RowKind::kLiveTensors)) return std::nullopt;
  if (!job.is_decisive(job.unexplained_bytes())) return std::nullopt;
  return unknown({job.memory.stated                ? "card.unexplained.log"
                  : job.memory.ledger.has_unlisted ? "card.unlisted"
                                                   : "card.unexplained",
                  job.share(job.row(RowKind::kUnexplained)), job.need.held});
}

Result capacity(const Facts& job) {
  const Holder* top = job.top_holder();
  const uint64_t context = job.row(RowKind::kContext);
  const uint64_t tensors = job.row(RowKind::kLiveTensors);
  Message bulk;
  std::optional<Frame> line;
  if (top != nullptr && (context <= kUsualContext || top->bytes >= context)) {
    bulk = {"capacity.holder", top->where, job.share(top->bytes), top->count};
    line = top->where.line();
  } else if (job.memory.stated) {
    bulk = tensors != 0 || job.stated.allocated() == 0 ? Message("capacity.tensors", job.share(tensors))
                                                       : Message("capacity.overcounted", job.stated.allocated());
  } else if (context != 0) {
    bulk = {job.store.catalog.process.missed_driver_blocks() ? "capacity.before_attach" : "capacity.context",
            job.share(context)};
  }
  return decide(Cause::kCapacity, {"capacity.card", bulk}, line, job.shortfall_evidence());
}

}  // namespace whyoom::rules
