#include <algorithm>

#include "analyzer/timeline/lines.h"
#include "viewer/export/changes.h"
#include "viewer/export/export.h"
#include "viewer/export/pickle_writer.h"
#include "viewer/wording/wording.h"

namespace whyoom {
namespace {

constexpr int kMostDevices = 1024;  // a snapshot has a list for every ordinal up to its highest
constexpr uint64_t kSmallSegment = 2 * kMiB;

// A pool is written as it is. A block that lies in no segment, as the driver's do, gets one of its own.
class SnapshotWriter {
 public:
  SnapshotWriter(Investigation& source, const ExportScope& scope, std::ostream& out)
      : store_(*source.store), catalog_(store_.catalog), stacks_(source.store->stacks()), scope_(scope), pickle_(out) {
    prepare_all_sites(source);
    for (const auto& [ordinal, device] : store_.devices) {
      if (ordinal >= 0 && ordinal < kMostDevices && scope.covers(ordinal)) layers_[ordinal] = main_layer(device.usage);
    }
    if (layers_.empty()) throw InputError("a PyTorch snapshot holds GPU memory, and the input shows none");
  }

  void write() {
    pickle_.begin_dict();
    pickle_.text("segments");
    pickle_.begin_list();
    const Replay last = store_.replay_to(scope_.until);
    for (const auto& [ordinal, layer] : layers_) {
      last.for_each_heap(ordinal, [&, main = layer](uint16_t, const trace::Heap& definition, const HeapState& heap) {
        if (in_layer(definition, main)) write_segments(definition, heap);
      });
    }
    pickle_.text("device_traces");
    pickle_.begin_list();
    for (int ordinal = 0; ordinal <= layers_.rbegin()->first; ++ordinal) {
      pickle_.begin_list();
      if (layers_.contains(ordinal)) write_trace(ordinal);
      pickle_.append();
    }
    pickle_.end_dict();
    pickle_.finish();
  }

 private:
  using PlacedBlock = std::pair<uint64_t, Block>;

  void write_segments(const trace::Heap& definition, const HeapState& heap) {
    std::vector<PlacedBlock> blocks(heap.blocks().begin(), heap.blocks().end());
    std::ranges::sort(blocks, {}, &PlacedBlock::first);
    if (is_driver(definition) || heap.segments().empty()) {
      for (const PlacedBlock& placed : blocks)
        write_segment(definition.device(), placed.first, {placed.second.size, placed.second.lane}, {&placed, 1});
      return;
    }
    for (const auto& [address, segment] : heap.segments()) {
      write_segment(definition.device(), address, segment,
                    {std::ranges::lower_bound(blocks, address, {}, &PlacedBlock::first),
                     std::ranges::lower_bound(blocks, address + segment.size, {}, &PlacedBlock::first)});
    }
  }

  void write_segment(int device, uint64_t address, const Segment& segment, std::span<const PlacedBlock> blocks) {
    const trace::Lane& lane = catalog_.lanes[segment.lane];
    pickle_.begin_dict();
    pickle_.field("device", device);
    pickle_.field("address", address);
    pickle_.field("total_size", segment.size);
    pickle_.field("stream", lane.stream());
    pickle_.field("segment_type", segment.size <= kSmallSegment ? "small" : "large");
    pickle_.text("segment_pool_id");
    pickle_.pair(lane.pool_high(), lane.pool_low());
    pickle_.text("is_expandable");
    pickle_.flag(segment.expandable);
    write_frames(0);
    pickle_.text("blocks");
    pickle_.begin_list();
    const uint64_t end = address + segment.size;
    Totals totals;
    uint64_t active = 0;
    for (const auto& [start, block] : blocks) {
      if (start > address) write_block(address, {.size = start - address}, "inactive");
      write_block(start, block, block.waiting ? "active_pending_free" : "active_allocated");
      address = start + block.size;
      totals.requested += block.requested;
      totals.allocated += block.waiting ? 0 : block.size;
      active += block.size;
    }
    if (end > address) write_block(address, {.size = end - address}, "inactive");
    pickle_.field("requested_size", totals.requested);
    pickle_.field("allocated_size", totals.allocated);
    pickle_.field("active_size", active);
    pickle_.end_dict();
    pickle_.append();
  }

  void write_block(uint64_t address, const Block& block, const std::string& state) {
    pickle_.begin_dict();
    pickle_.field("address", address);
    pickle_.field("size", block.size);
    pickle_.field("requested_size", block.requested);
    pickle_.field("state", state);
    write_frames(block.site);
    pickle_.end_dict();
    pickle_.append();
  }

  void write_trace(int ordinal) {
    const UsageLayer layer = layers_.at(ordinal);
    const auto counts = [&](const trace::Heap& heap) { return heap.device() == ordinal && in_layer(heap, layer); };
    const auto on_event = [&](const Event& event, const Replay& state) {
      if (const trace::Heap& heap = catalog_.heaps[event.heap]; counts(heap))
        write_event(event, is_driver(heap) || state.table().heaps()[event.heap].segments().empty());
    };
    const auto on_refusal = [&](const trace::Refusal& refusal, const Moment& moment, const Replay&) {
      if (refusal.inside_pool() || !counts(catalog_.heaps[refusal.heap()])) return;
      begin_entry("oom", {.site = refusal.site(), .lane = refusal.lane(), .time = moment.time}, refusal.requested());
      pickle_.field("device_free", free_at(moment, ordinal));
      pickle_.end_dict();
      pickle_.append();
    };
    for_each_change(store_, scope_.until, {on_event, on_refusal});
  }

  // As last sampled. The format has no way to say "unknown".
  uint64_t free_at(const Moment& moment, int ordinal) const {
    const std::vector<DeviceSample>& samples = store_.devices.at(ordinal).samples;
    const auto later = std::ranges::upper_bound(samples, moment.time, {}, &DeviceSample::time);
    return later != samples.begin() ? (later - 1)->free_bytes : 0;
  }

  void write_event(const Event& event, bool own_segment) {
    const auto entry = [&](const std::string& action, uint64_t size) {
      begin_entry(action, event, size);
      pickle_.field("addr", event.address);
      pickle_.end_dict();
      pickle_.append();
    };
    switch (event.kind) {
      case EventKind::ALLOC:
        if (own_segment) entry("segment_alloc", event.size);
        return entry("alloc", event.requested);
      case EventKind::FREE_REQUESTED:
        waiting_.insert(event.address);
        return entry("free_requested", event.requested);
      case EventKind::FREE:
        if (waiting_.erase(event.address) == 0) entry("free_requested", event.requested);
        entry("free_completed", event.requested);
        if (own_segment) entry("segment_free", event.size);
        return;
      case EventKind::SEGMENT_ALLOC:
        return entry("segment_alloc", event.size);
      case EventKind::SEGMENT_FREE:
        return entry("segment_free", event.size);
      case EventKind::SEGMENT_MAP:
        return entry("segment_map", event.size);
      case EventKind::SEGMENT_UNMAP:
        return entry("segment_unmap", event.size);
      default:
        return;
    }
  }

  void begin_entry(const std::string& action, const Event& event, uint64_t size) {
    pickle_.begin_dict();
    pickle_.field("action", action);
    pickle_.field("size", size);
    pickle_.field("stream", catalog_.lanes[event.lane].stream());
    pickle_.field("time_us", catalog_.process.start_unix_us() + event.time);
    write_frames(event.site);
  }

  void write_frames(uint32_t site) {
    pickle_.text("frames");
    if (const auto known = stacks_written_.find(site); known != stacks_written_.end())
      return pickle_.recall(known->second);
    pickle_.begin_list();
    stacks_written_[site] = pickle_.remember();
    const Attribution& where = stacks_[site];
    if (where.op_is_named) write_frame({.function = where.op});
    if (!where.placeholder.empty()) write_frame({.function = where.placeholder});
    for (const Frame& frame : where.stack) write_frame(frame);
  }

  void write_frame(const Frame& frame) {
    const std::string& file = frame.file.empty() ? frame.module : frame.file;
    const std::string name = frame.function.empty() ? location_of(frame) : frame.function;
    const auto [entry, is_new] = frames_written_.try_emplace({file, name, frame.line});
    if (is_new) {
      pickle_.begin_dict();
      pickle_.field("filename", frame.file.empty() ? "??" : file);  // as PyTorch has it for native code
      pickle_.field("line", frame.line);
      pickle_.field("name", name);
      pickle_.end_dict();
      entry->second = pickle_.remember();
    } else {
      pickle_.recall(entry->second);
    }
    pickle_.append();
  }

  const TraceStore& store_;
  const Catalog& catalog_;
  Stacks& stacks_;
  const ExportScope& scope_;
  PickleWriter pickle_;
  std::map<int, UsageLayer> layers_;
  std::set<uint64_t> waiting_;
  WordMap<uint32_t> stacks_written_;
  std::map<std::tuple<std::string, std::string, uint32_t>, uint32_t> frames_written_;
};

}  // namespace

void export_torch_snapshot(Investigation& source, const ExportScope& scope, std::ostream& out) {
  SnapshotWriter(source, scope, out).write();
}

}  // namespace whyoom
