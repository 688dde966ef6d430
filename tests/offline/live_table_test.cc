#include "trace_format/live_table.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace whyoom {
namespace {

TEST(LiveTable, AWaitingBlockIsRequestedButNotAllocated) {
  HeapState heap;
  heap.apply({.kind = EventKind::ALLOC, .address = 4096, .requested = 100, .size = 512});
  heap.apply({.kind = EventKind::FREE_REQUESTED, .address = 4096});
  EXPECT_EQ(heap.totals(), (Totals{100, 0, 0}));
  heap.apply({.kind = EventKind::FREE, .address = 4096});
  heap.apply({.kind = EventKind::FREE, .address = 8192});
  EXPECT_EQ(heap.totals(), Totals{});
}

TEST(LiveTable, SegmentsMatchAPageMap) {
  std::mt19937 random(1);
  HeapState heap;
  std::vector<bool> mapped(200);
  for (int step = 0; step < 5000; ++step) {
    const uint64_t first = random() % 180;
    const uint64_t count = 1 + random() % 20;
    const bool map = random() % 2 == 0;
    heap.apply({.kind = map ? EventKind::SEGMENT_MAP : EventKind::SEGMENT_UNMAP, .address = first, .size = count});
    std::fill_n(mapped.begin() + first, count, map);

    std::map<uint64_t, Segment> runs;
    for (uint64_t page = 0; page < mapped.size(); ++page) {
      if (!mapped[page]) continue;
      if (page == 0 || !mapped[page - 1]) runs[page] = {0, 0, true};
      ++runs.rbegin()->second.size;
    }
    ASSERT_EQ(heap.segments(), runs);
    ASSERT_EQ(heap.totals().reserved, std::ranges::count(mapped, true));
  }
}

TEST(LiveTable, ACheckpointRebuildsTheSameState) {
  std::mt19937 random(2);
  LiveTable table;
  for (uint64_t step = 1; step <= 20000; ++step) {
    const auto small = [&] { return static_cast<uint32_t>(1 + random() % 9); };
    const auto kind = static_cast<EventKind>(small());
    // A heap has segments or a reserve, never both.
    const uint16_t heap = kind == EventKind::RESERVE ? 3 : 1 + random() % 2;
    table[heap].apply({kind, heap, small(), small(), small() % 2, small(), step, random() % 300, small(), 9 + small()});
    if (step % 500 != 0) continue;

    LiveTable rebuilt;
    for (const Event& event : table.checkpoint()) rebuilt[event.heap].apply(event);
    for (uint16_t id = 1; id <= 3; ++id) {
      ASSERT_EQ(rebuilt[id].totals(), table[id].totals());
      ASSERT_TRUE(rebuilt[id].blocks() == table[id].blocks());
      ASSERT_EQ(rebuilt[id].segments(), table[id].segments());
    }
  }
}

}  // namespace
}  // namespace whyoom
