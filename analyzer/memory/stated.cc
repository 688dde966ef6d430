#include "analyzer/memory/memory_state.h"

#include <algorithm>

#include "analyzer/memory/bfc_map.h"
#include "analyzer/memory/ledger.h"
#include "analyzer/store/trace_store.h"
#include "analyzer/units.h"
#include "analyzer/whatif/allocator.h"

namespace whyoom {
namespace {

// A figure in GiB is good to 5 MiB, and several are added up.
constexpr uint64_t kRoundingError = 16 * kMiB;

bool blocks_agree(const trace::Statement& stated, const MemoryState& device) {
  const uint64_t reserved = device.main().current.reserved;
  if (stated.other_moment() && stated.has_allocated()) return false;
  return reserved != 0 && (!stated.has_reserved() || std::max(reserved, stated.reserved()) <=
                                                         std::min(reserved, stated.reserved()) + kRoundingError);
}

// A pool also counts memory that the driver has paged out, or that a library has unmapped behind its back.
bool exceeds_card(const trace::Statement& stated, uint64_t total) {
  const uint64_t room =
      stated.has_process_bytes() ? stated.process_bytes() : total - std::min(total, stated.free_bytes());
  return total != 0 && std::max(stated.allocated(), stated.reserved()) > room + kRoundingError;
}

void state_pool(const trace::Statement& stated, const RefusalAt& failure, const Catalog& catalog, MemoryState& device) {
  device.fragmentation.reset();
  device.ledger.rows.clear();
  if (!device.pool) return;
  device.pool->current = {stated.allocated(), stated.allocated(), stated.reserved()};
  for (PoolReport& pool : device.pools) {
    if (pool.heap == failure.refusal.heap()) pool.current = device.pool->current;
  }
  const std::string& framework = catalog.heaps[failure.refusal.heap()].framework();
  const auto add = [&](RowKind kind, const char* name, uint64_t bytes) {
    device.ledger.rows.push_back({kind, name, static_cast<int64_t>(bytes), framework});
  };
  const auto beyond_live = [&](uint64_t bytes) { return bytes - std::min(bytes, stated.allocated()); };
  const bool fits = !exceeds_card(stated, device.total_bytes);
  if (!stated.has_allocated()) {
    if (stated.has_reserved() && fits) add(RowKind::kLiveTensors, "row.tensors_and_holes", stated.reserved());
    return;
  }
  if (fits) add(RowKind::kLiveTensors, "row.tensors", stated.allocated());
  if (stated.has_reserved()) {
    add(RowKind::kHoles, "row.holes", beyond_live(stated.reserved()));
    return;
  }
  // A solid map far below the limit is a pool that could not grow.
  const uint64_t limit = failure.refusal.limit();
  const bool stunted = beyond_live(limit) > limit / 5 && (stated.growth_refused() || BfcMap(stated.map()).is_solid());
  if (uses_bfc(framework) && limit != 0 && !stunted) add(RowKind::kHoles, "row.holes_and_room", beyond_live(limit));
}

std::optional<Occupancy> state_occupancy(const trace::Statement& stated, uint64_t total, uint64_t tracked) {
  if (!stated.has_free_bytes()) return std::nullopt;
  DeviceSample sample{0, stated.free_bytes(), tracked, true, true, true, {}};
  for (int index = 0; index < std::min(stated.pid_size(), stated.pid_bytes_size()); ++index) {
    sample.processes.push_back({stated.pid(index), stated.pid_bytes(index)});
  }
  uint32_t self = 0;
  if (stated.has_process_bytes()) {
    sample.processes.push_back({self, std::max(stated.process_bytes(), tracked)});
  } else {
    // In a container the job is listed as a stranger: it is the smallest entry that can hold its pool.
    std::ranges::stable_sort(sample.processes, {}, &Neighbour::bytes);
    const auto own = std::ranges::lower_bound(sample.processes, stated.reserved(), {},
                                              [](const Neighbour& process) { return process.bytes + kRoundingError; });
    sample.has_processes = own != sample.processes.end() && stated.has_reserved();
    if (sample.has_processes) *own = {self, std::max(own->bytes, tracked)};
  }
  return estimate_occupancy({sample}, total, self, 0, true);
}

}  // namespace

void apply_statement(const TraceStore& store, const RefusalAt* refusal, MemoryState& device) {
  const trace::Statement* stated = store.statement(device.device);
  if (stated == nullptr) return;
  device.named = !stated->device_unnamed();
  const std::optional<RefusalAt>& failure = store.refusals.failure;
  const bool at_failure = failure && refusal != nullptr && refusal->moment.position == failure->moment.position;
  if (!at_failure && !store.coverage.one_moment) return;
  device.stated = std::make_shared<trace::Statement>(*stated);
  if (!failure) return;

  Ledger& ledger = device.ledger;
  const bool has_blocks = blocks_agree(*stated, device);
  if (has_blocks && !stated->has_free_bytes() && !stated->has_free_at_start()) return;
  if (has_blocks) {
    std::erase_if(ledger.rows, [](const LedgerRow& row) { return row.kind >= RowKind::kSharedHost; });
  } else {
    state_pool(*stated, *failure, store.catalog, device);
  }
  if (device.device == kHost) return;

  const uint64_t total = device.total_bytes;
  const bool has_start = stated->has_free_at_start() && stated->free_at_start() <= total && !stated->has_free_bytes();
  if (has_start) {
    ledger.rows.push_back(
        {RowKind::kOtherProcesses, "row.others.before", static_cast<int64_t>(total - stated->free_at_start())});
  }
  const bool has_tensors = ledger.bytes(RowKind::kLiveTensors).has_value();
  std::optional<Occupancy> occupancy = state_occupancy(*stated, total, ledger_sum(ledger));
  // Without the tensors, the rest of the process is no measure of its context.
  if (occupancy && !has_tensors) occupancy->context.reset();
  close_ledger(ledger, device, occupancy, "row.context.libraries");
  ledger.sample_offset_us.reset();
  if (has_start) ledger.unknown = {Message("row.others.since"), Message("row.free")};
  if (!stated->has_reserved() && !ledger.bytes(RowKind::kHoles))
    ledger.unknown.insert(ledger.unknown.begin(), "row.holes");
  if (!has_tensors) ledger.unknown.insert(ledger.unknown.begin(), "row.tensors");
}

}  // namespace whyoom
