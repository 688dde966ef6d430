#include "importers/logs/bfc_dump.h"

#include <algorithm>

#include "importers/logs/pattern.h"

namespace whyoom::importers::logs {
namespace {

constexpr int kBins = 21;
constexpr size_t kSizesListed = 5;
// Regions double in size, so a real pool has few.
constexpr uint64_t kMostRegions = 64;

struct Tally {
  uint64_t bytes = 0;
  uint64_t in_use = 0;
  uint64_t regions = 0;
};

std::optional<Tally> lay_out(std::vector<Chunk>& chunks) {
  std::ranges::stable_sort(chunks, {}, &Chunk::address);
  chunks.erase(std::ranges::unique(chunks, {}, &Chunk::address).begin(), chunks.end());
  Tally tally;
  uint64_t end = 0;
  for (Chunk& chunk : chunks) {
    if (chunk.address < end || chunk.bytes == 0) return std::nullopt;
    chunk.starts_region |= chunk.address != end || tally.regions == 0;
    end = chunk.address + chunk.bytes;
    tally = {tally.bytes + chunk.bytes, tally.in_use + chunk.in_use * chunk.bytes, tally.regions + chunk.starts_region};
  }
  return tally;
}

// People cut the middle out of a dump, and a missing chunk must not pass for a hole.
bool is_whole(const Tally& tally, const Failure& failure) {
  const BfcDump& dump = failure.dump;
  const trace::Statement& stated = failure.stated;
  const auto near = [](uint64_t bytes, uint64_t rounded) {
    return Size{rounded, rounded / 100}.agrees_with({bytes, 0});
  };
  if (tally.regions == 0 || tally.regions > kMostRegions || !stated.has_allocated()) return false;
  if (dump.in_use ? !dump.in_use->agrees_with({tally.in_use, 0}) : !near(tally.in_use, stated.allocated()))
    return false;
  if (dump.region_bytes != 0 && tally.bytes != dump.region_bytes) return false;
  if (stated.has_reserved()) return near(tally.bytes, stated.reserved());
  return tally.bytes != tally.in_use || !contains(stated.map(), "_");
}

void list_sizes(const BfcDump& dump, trace::Statement& stated) {
  std::vector<std::pair<uint64_t, uint64_t>> sizes(dump.count_by_size.begin(), dump.count_by_size.end());
  std::ranges::stable_sort(sizes, std::greater(), [](const auto& size) { return size.first * size.second; });
  sizes.resize(std::min(sizes.size(), kSizesListed));
  for (const auto& [bytes, count] : sizes) {
    stated.add_block_size(bytes);
    stated.add_block_count(count);
  }
}

}  // namespace

void settle_dump(Failure& failure) {
  BfcDump& dump = failure.dump;
  trace::Statement& stated = failure.stated;
  if (dump.bins == kBins) {
    if (!stated.has_reserved()) stated.set_reserved(dump.bin_bytes);
    if (!stated.has_allocated()) stated.set_allocated(dump.bin_bytes_in_use);
  }
  list_sizes(dump, stated);
  const std::optional<Tally> tally = lay_out(dump.chunks);
  if (tally && is_whole(*tally, failure)) {
    stated.set_allocated(tally->in_use);
    stated.set_reserved(tally->bytes);
  } else {
    dump.chunks.clear();
  }
  if (stated.has_reserved()) stated.set_reserved(std::max(stated.reserved(), stated.allocated()));
}

}  // namespace whyoom::importers::logs
