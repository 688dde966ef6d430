#include "analyzer/timeline/address_map.h"

#include <algorithm>

#include "analyzer/memory/ledger.h"

namespace whyoom {
namespace {

constexpr uint64_t kPinRatio = 4;
constexpr uint64_t kSmallestPinnedShare = 500;  // of the map

MapPiece hole(uint64_t bytes) { return {PieceKind::kHole, bytes, bytes}; }

MapPiece piece_of(const Block& block, uint64_t bytes) {
  return {block.waiting ? PieceKind::kWaiting : PieceKind::kBlock, bytes, 0, 1, bytes, block.site, block.tensor};
}

// `blocks` are sorted by heap and address.
MapSegment fill(uint64_t address, const Segment& segment, uint16_t heap, const std::vector<LiveBlock>& blocks,
                std::vector<bool>& placed) {
  MapSegment filled{address, segment.size, 1, segment.lane, true, segment.expandable, {}};
  const uint64_t end = address + segment.size;
  auto live = std::ranges::lower_bound(blocks, std::pair(heap, address), {},
                                       [](const LiveBlock& block) { return std::pair(block.heap, block.address); });
  for (; live != blocks.end() && live->heap == heap && live->address < end; ++live) {
    placed[live - blocks.begin()] = true;
    if (live->address > address) filled.pieces.push_back(hole(live->address - address));
    address = std::max(address, live->address);
    const uint64_t stop = live->address + std::min(live->block.size, end - live->address);
    if (stop > address) filled.pieces.push_back(piece_of(live->block, stop - address));
    address = std::max(address, stop);
  }
  if (end > address) filled.pieces.push_back(hole(end - address));
  return filled;
}

void mark_pins(std::vector<MapPiece>& pieces, uint64_t smallest_hole) {
  for (size_t index = 0; index < pieces.size(); ++index) {
    const uint64_t beside = std::max(index > 0 ? pieces[index - 1].hole_bytes : 0,
                                     index + 1 < pieces.size() ? pieces[index + 1].hole_bytes : 0);
    MapPiece& piece = pieces[index];
    if (piece.kind == PieceKind::kBlock && beside >= smallest_hole && beside / kPinRatio >= piece.bytes)
      piece.kind = PieceKind::kPin;
  }
}

void append(std::vector<MapPiece>& pieces, const MapPiece& piece, uint64_t grain) {
  const auto small = [&](const MapPiece& some) { return some.bytes < grain && some.kind != PieceKind::kPin; };
  if (pieces.empty() || !small(pieces.back()) || !small(piece)) return pieces.push_back(piece);
  MapPiece& run = pieces.back();
  const MapPiece& larger = piece.largest > run.largest ? piece : run;
  run = {PieceKind::kMixed,
         run.bytes + piece.bytes,
         run.hole_bytes + piece.hole_bytes,
         run.blocks + piece.blocks,
         larger.largest,
         larger.site,
         larger.tensor};
}

std::vector<MapSegment> merge_small(const std::vector<MapSegment>& segments, uint64_t grain) {
  std::vector<MapSegment> merged;
  for (const MapSegment& segment : segments) {
    if (merged.empty() || merged.back().bytes >= grain || segment.bytes >= grain ||
        merged.back().pooled != segment.pooled) {
      merged.push_back({segment.address, 0, 0, segment.lane, segment.pooled, segment.expandable, {}});
    }
    MapSegment& run = merged.back();
    run.bytes += segment.bytes;
    ++run.count;
    for (const MapPiece& piece : segment.pieces) append(run.pieces, piece, grain);
  }
  return merged;
}

}  // namespace

std::vector<MapSegment> map_addresses(const Replay& state, const Catalog& catalog, int device, size_t detail) {
  std::vector<LiveBlock> blocks = live_blocks(state, device);
  std::ranges::sort(blocks, {}, [](const LiveBlock& live) { return std::pair(live.heap, live.address); });
  std::vector<bool> placed(blocks.size());
  std::vector<MapSegment> segments;
  state.for_each_heap(device, [&](uint16_t id, const trace::Heap&, const HeapState& heap) {
    for (const auto& [address, segment] : heap.segments())
      segments.push_back(fill(address, segment, id, blocks, placed));
  });
  for (size_t index = 0; index < blocks.size(); ++index) {
    const auto& [heap, address, block] = blocks[index];
    if (placed[index] || block.size == 0 || catalog.heaps[heap].memory() == trace::IMPORTED) continue;
    segments.push_back({address, block.size, 1, block.lane, false, false, {piece_of(block, block.size)}});
  }

  uint64_t total = 0;
  for (const MapSegment& segment : segments) total += segment.bytes;
  for (MapSegment& segment : segments) mark_pins(segment.pieces, total / kSmallestPinnedShare);
  return blocks.size() + segments.size() <= detail ? segments : merge_small(segments, total / detail + 1);
}

}  // namespace whyoom
