// The record of one BFC allocator: its chunks and regions, kept in step with the allocator's own counters.
#pragma once

#include "interpose/pools/bfc/framework.h"
#include "interpose/pools/bfc/own_memory.h"
#include "interpose/pools/bfc/turns.h"
#include "recorder/pool.h"
#include "recorder/session/session.h"
#include "recorder/session/thread.h"
#include "trace_format/hash_map.h"

namespace whyoom::interpose::bfc {

inline constexpr char kUnknownMembers[] = "its allocator's members are not laid out in a known way";

// Every method but turns() needs a turn, and runs inside guarded().
class Pool {
 public:
  Pool(Allocator allocator, Framework& framework) : allocator_(std::move(allocator)), framework_(framework) {}

  Turns& turns() { return turns_; }

  // Starts each turn: records the chunks that are older than the trace, and lets sleeping requests record theirs.
  void catch_up(Turns::Turn& turn);

  // `id` is needed only in a shared turn.
  void record_allocation(Turns::Turn& turn, const recorder::PoolRequest& request, Chunk chunk);
  void record_refusal(Turns::Turn& turn, const recorder::PoolRequest& request, bool harmless);
  void record_free(uint64_t address);
  void record_destruction();

  // Compares the record with the allocator, once the call is over.
  void audit(const Turns::Turn& turn);

 private:
  struct Live {
    uint64_t size;
    uint64_t id;
  };

  uint64_t counter(uint64_t Counters::* which) const;
  bool in_step() const { return !given_up_ && baseline_ == recorder::baseline_number(); }
  bool adopt_heap();
  void give_up();
  bool covers(const Chunk& chunk) const;
  void follow_regions(const recorder::PoolRequest& request);
  void set_regions(std::vector<Region> regions, recorder::Caller caller);
  void choose_heap(int device, Memory memory);
  void add(const Chunk& chunk, recorder::Caller caller, uint32_t tensor);

  Turns turns_;
  const Allocator allocator_;
  Framework& framework_;
  bool given_up_ = false;
  std::optional<uint32_t> baseline_;
  recorder::Pool trace_;
  std::vector<Region> regions_;
  uint64_t region_table_end_ = 0;
  WordMap<Live> live_;
  uint64_t next_id_ = 1;
  uint64_t in_use_ = 0;
  int adoptions_ = 0;
};

}  // namespace whyoom::interpose::bfc
