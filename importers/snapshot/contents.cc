#include "importers/snapshot/contents.h"

#include <algorithm>

#include "importers/snapshot/pickle.h"
#include "trace_format/hash_map.h"
#include "trace_format/input_error.h"

namespace whyoom::importers::snapshot {
namespace {

using pickle::Kind;

// These are the store's first texts, so a history entry is read without comparing strings.
enum Key { kAction = 1, kAddr, kSize, kTime, kDeviceFree, kFrames, kForward, kCompile, kMetadata, kStream, kPool };
constexpr std::string_view kKeys[] = {"",
                                      "action",
                                      "addr",
                                      "size",
                                      "time_us",
                                      "device_free",
                                      "frames",
                                      "forward_frames",
                                      "compile_context",
                                      "user_metadata",
                                      "stream",
                                      "pool_id"};
constexpr std::pair<std::string_view, EventKind> kActions[] = {
    {"oom", EventKind::NO_EVENT},
    {"alloc", EventKind::ALLOC},
    {"free", EventKind::FREE},
    {"free_completed", EventKind::FREE},
    {"free_requested", EventKind::FREE_REQUESTED},
    {"segment_alloc", EventKind::SEGMENT_ALLOC},
    {"segment_free", EventKind::SEGMENT_FREE},
    {"segment_map", EventKind::SEGMENT_MAP},
    {"segment_unmap", EventKind::SEGMENT_UNMAP},
};
constexpr size_t kMostDevices = 1024;

[[noreturn]] void refuse(const std::string& why) { throw InputError("it is no PyTorch memory snapshot: " + why); }

class Reader {
 public:
  explicit Reader(Contents& contents) : contents_(contents), store_(contents.store) {
    for (const std::string_view key : kKeys) store_.add_text(key);
    for (const auto& [action, kind] : kActions) store_.add_text(action);
    add_origin({});
  }

  void read(ByteStream& input) {
    const Value top = pickle::load(input, store_, [this](std::span<const Value> pairs) { return fold_entry(pairs); });
    // torch.cuda.memory_snapshot() gives only the list.
    const Value segments = top.is_list() ? top : store_.find(top, "segments");
    if (!segments.is_list()) refuse("the pickle has no `segments`");
    for (const Value segment : store_.list(segments)) add_segment(segment, std::nullopt);
    for (const Value segment : list(top, "host_segments")) add_segment(segment, kHost);
    int device = 0;
    for (const Value history : list(top, "device_traces")) add_history(history, device++);
    add_history(store_.find(top, "host_traces"), kHost);
    contents_.settings = store_.find(top, "allocator_settings");
    contents_.annotations = store_.find(top, "external_annotations");
  }

 private:
  std::span<const Value> list(Value dict, std::string_view key) const { return store_.list(store_.find(dict, key)); }
  uint64_t count(Value dict, std::string_view key) const { return store_.find(dict, key).count(); }

  uint32_t add_origin(const Origin& origin) {
    const auto [known, is_new] =
        origin_ids_.try_emplace(std::bit_cast<std::array<uint64_t, 6>>(origin), contents_.origins.size());
    if (is_new) contents_.origins.push_back(origin);
    return known->second;
  }

  std::optional<Value> fold_entry(std::span<const Value> pairs) {
    std::array<Value, std::size(kKeys)> field{};
    for (size_t index = 0; index < pairs.size(); index += 2) {
      const Value key = pairs[index];
      if (key.kind() == Kind::kText && key.index() < field.size()) field[key.index()] = pairs[index + 1];
    }
    if (field[kAction].kind() != Kind::kText) return std::nullopt;
    Entry entry{field[kAddr].count(), field[kSize].count(), field[kTime].count()};
    if (const size_t action = field[kAction].index() - std::size(kKeys); action < std::size(kActions)) {
      entry.kind = kActions[action].second;
      entry.refusal = entry.kind == EventKind::NO_EVENT;
    }
    if (entry.refusal) entry.address = field[kDeviceFree].count();
    // Depending on a setting that is not saved, a free's frames may be those of its allocation.
    if (has_details(entry.kind)) {
      entry.origin = add_origin(
          {field[kFrames], field[kForward], field[kCompile], field[kMetadata], field[kStream], field[kPool]});
    }
    contents_.entries.push_back(entry);
    return pickle::indexed(Kind::kRecord, contents_.entries.size() - 1);
  }

  Pool& pool_of(int64_t device) {
    if (device < kHost || device >= static_cast<int64_t>(kMostDevices)) refuse("it numbers a GPU beyond 1023");
    return contents_.pools[static_cast<int>(device)];
  }

  void add_history(Value history, int device) {
    const std::span<const Value> records = store_.list(history);
    if (records.empty()) return;
    listed_entries_ += records.size();
    if (listed_entries_ > contents_.entries.size() ||
        !std::ranges::all_of(records, [](Value record) { return record.kind() == Kind::kRecord; })) {
      refuse("a history repeats entries, or holds something else");
    }
    pool_of(device).history = records;
  }

  void add_segment(Value segment, std::optional<int> device) {
    const ListedSegment listed{
        count(segment, "address"), count(segment, "total_size"),
        add_origin({.stream = store_.find(segment, "stream"), .pool = store_.find(segment, "segment_pool_id")}),
        count(segment, "is_expandable") != 0};
    if (listed.size == 0) refuse("a segment has no `total_size`");
    const Value number = store_.find(segment, "device");
    Pool& pool = pool_of(device.value_or(number.kind() == Kind::kInteger ? number.integer() : 0));
    pool.segments.push_back(listed);
    uint64_t address = listed.address;
    for (const Value block : list(segment, "blocks")) {
      const uint64_t size = count(block, "size");
      if (size == 0 || size > listed.address + listed.size - address) refuse("its blocks do not fit their segment");
      if (++listed_blocks_ > kMostBlocks) throw InputError("it lists more than 16,777,216 blocks, which is the limit");
      const std::string_view state = store_.text(store_.find(block, "state"));
      if (state.starts_with("active")) pool.blocks.push_back(read_block(block, address, listed.origin));
      address += size;
    }
  }

  ListedBlock read_block(Value block, uint64_t address, uint32_t segment_origin) {
    // Up to 2.0, the request and its frames are in `history`.
    const std::span<const Value> history = list(block, "history");
    const Value details = history.empty() ? block : history.front();
    const uint64_t size = count(block, "size");
    const uint64_t requested = std::max(count(block, "requested_size"), count(details, "real_size"));
    Origin origin = contents_.origins[segment_origin];
    origin.frames = store_.find(details, "frames");
    origin.forward_frames = store_.find(block, "forward_frames");
    return {address, requested != 0 ? std::min(requested, size) : size, size, add_origin(origin),
            store_.text(store_.find(block, "state")) != "active_allocated"};
  }

  static constexpr size_t kMostBlocks = 1 << 24;

  Contents& contents_;
  pickle::Store& store_;
  TupleMap<6, uint32_t> origin_ids_;
  size_t listed_entries_ = 0;
  size_t listed_blocks_ = 0;
};

}  // namespace

void read_contents(ByteStream& input, Contents& contents) { Reader(contents).read(input); }

}  // namespace whyoom::importers::snapshot
