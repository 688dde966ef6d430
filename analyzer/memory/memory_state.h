// One device at one moment, from its blocks or from what a log states.
#pragma once

#include <memory>

#include "analyzer/memory/figures.h"

namespace whyoom {

namespace trace {
class Statement;
}
class Replay;
class TraceStore;
struct Moment;
struct RefusalAt;

// A refused request, against what was left for it.
struct Shortage {
  uint64_t requested = 0;
  uint64_t growth = 0;    // what it needed from the driver
  uint64_t held = 0;      // by the pool that refused
  uint64_t headroom = 0;  // under that pool's limit
  std::optional<uint64_t> free_on_card;
  bool default_limit = false;  // the framework chose the limit, so it counts as the card's edge
  uint64_t free = 0;           // that the request could have had
  uint64_t shortfall = 0;      // the least that was missing
};

struct MemoryState {
  int device = 0;  // kHost for pinned memory, which has no capacity and so no "free" row
  std::string name;
  std::string uuid;
  uint64_t total_bytes = 0;     // 0: not known
  bool integrated = false;      // its memory is the host's
  bool idle = false;            // a pool reserved much of it, and never used that
  std::optional<Figures> pool;  // all of `pools` together
  std::vector<PoolReport> pools;
  Figures driver;
  Totals process_peak;  // of the pools' blocks and the blocks beside them together
  uint64_t managed_bytes = 0;
  uint64_t imported_bytes = 0;
  uint64_t contexts_created = 0;
  std::optional<uint64_t> modules_loaded;
  Ledger ledger;
  std::optional<Fragmentation> fragmentation;
  std::optional<HostLimits> host_limits;
  std::vector<Holder> top_holders;  // where the process uses several GPUs
  // What a log says of it. Figures that the log leaves out are 0 above, and absent here.
  std::shared_ptr<const trace::Statement> stated;
  bool named = true;  // false: the input does not say which GPU it is

  const Figures& main() const { return pool ? *pool : driver; }
  // What the main layer takes from the card.
  uint64_t held() const;
  const PoolReport* find_pool(uint16_t heap) const;
  bool knows(RowKind kind) const { return ledger.bytes(kind).has_value(); }
  // 0 if it is unknown or negative.
  uint64_t row(RowKind kind, std::string_view framework = {}) const;
  Share share(uint64_t bytes) const { return {bytes, total_bytes}; }
  // The largest pool of another framework, and the largest row outside any pool. Either may be null.
  const PoolReport* largest_pool_besides(std::string_view framework) const;
  const LedgerRow* largest_row_outside_pool() const;
  Shortage shortage(const RefusedRequest& request) const;
};

// `refusal` is the one at that moment, on whichever device, if there is one.
MemoryState describe_device(const TraceStore& store, const Replay& state, int ordinal, const Moment& moment,
                            const RefusalAt* refusal = nullptr);
RefusedRequest describe_refusal(const TraceStore& store, const RefusalAt& refusal);

// A device's live blocks by the user's own source line, largest first.
std::vector<Holder> find_holders(const TraceStore& store, const Replay& state, int device);
std::vector<BlockGroup> group_by_shape(const std::vector<Holder>& holders);

// Of all pools on the device, or of one framework's. Nothing where none shows its segments.
std::optional<Fragmentation> measure_fragmentation(const TraceStore& store, const Replay& state, int device,
                                                   std::string_view framework);

// Puts a log's figures in place of blocks and samples. They describe the failure, so they change no other moment.
void apply_statement(const TraceStore& store, const RefusalAt* refusal, MemoryState& device);

// What an explanation is about: the failure if there is one, else the peak, whichever moment and device are on show.
struct Subject {
  const TraceStore& store;
  const Moment& moment;
  const Replay& state;
  const MemoryState& memory;
  const std::vector<Holder>& holders;
};

}  // namespace whyoom
