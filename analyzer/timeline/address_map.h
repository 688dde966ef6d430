// A device's address space at one moment, in a bounded number of pieces.
#pragma once

#include "analyzer/store/replay.h"

namespace whyoom {

enum class PieceKind {
  kBlock,
  kPin,  // a block beside a hole many times its size
  kWaiting,
  kHole,
  kMixed,  // a run of blocks and holes, each too small to draw
};

struct MapPiece {
  PieceKind kind = PieceKind::kHole;
  uint64_t bytes = 0;
  uint64_t hole_bytes = 0;
  uint64_t blocks = 0;
  // Of the largest block in it.
  uint64_t largest = 0;
  uint32_t site = 0;
  uint32_t tensor = 0;
};

// The pieces fill it exactly.
struct MapSegment {
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint64_t count = 1;  // more for a run of segments, each too small to draw
  uint32_t lane = 0;
  bool pooled = true;  // else a block that lies in no segment
  bool expandable = false;
  std::vector<MapPiece> pieces;
};

// A pool's segments by address, then the blocks outside them. With more than `detail` blocks, whatever is smaller than
// that share of the whole is merged with its neighbours.
std::vector<MapSegment> map_addresses(const Replay& state, const Catalog& catalog, int device, size_t detail);

}  // namespace whyoom
