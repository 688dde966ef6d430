#include "tests/recorder/long_job_pool.h"

#include "recorder/session/definitions.h"
#include "recorder/session/session.h"
#include "recorder/session/thread.h"

using namespace whyoom;
using namespace whyoom::recorder;

namespace {

uint16_t heap;

}  // namespace

bool open_pool(uint64_t address, uint64_t bytes) {
  if (!begin_recording()) return false;
  heap = heap_id(0, Memory::DEVICE, "pytorch");
  record({.kind = EventKind::SEGMENT_ALLOC, .heap = heap, .address = address, .requested = bytes, .size = bytes});
  return true;
}

void allocate(uint64_t address, uint64_t bytes) {
  guarded([&] {
    const Caller caller = this_thread().capture_caller();
    record({EventKind::ALLOC, heap, caller.site, 0, 0, caller.thread, 0, address, bytes, round_up(bytes, 512)});
  });
}

void release(uint64_t address) {
  guarded([&] { record({.kind = EventKind::FREE, .heap = heap, .address = address}); });
}
