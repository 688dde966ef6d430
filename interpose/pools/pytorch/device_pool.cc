// The caching allocator. Its tracker gives each block's requested size, stream and pool. The report to the profiler
// follows under the same lock with the real size, and with totals that audit ours. Its deleter must stay its own:
// recordStream ignores blocks that have another.
#include <array>
#include <charconv>
#include <cstring>
#include <functional>
#include <thread>

#include "interpose/pools/pytorch/baseline.h"
#include "interpose/pools/pytorch/hooks.h"
#include "interpose/pools/pytorch/lanes.h"
#include "interpose/pools/pytorch/request.h"
#include "recorder/devices/devices.h"
#include "recorder/devices/driver.h"
#include "recorder/devices/driver_caches.h"
#include "recorder/pool.h"
#include "recorder/session/definitions.h"
#include "trace_format/caching_sizes.h"

namespace whyoom::interpose::pytorch {
namespace {

using recorder::guarded;
using recorder::this_thread;
using recorder::thread_slots;

constexpr char kReport[] = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";

// Guarded by PyTorch's lock for the device.
struct alignas(64) DevicePool {
  recorder::Pool trace;
  Event pending;  // waits for the report
  recorder::BaselineGate gate;
  DeviceBaseline baseline;  // set before the gate opens
  uint64_t allocated = 0;   // since the baseline
  uint64_t reserved = 0;
  std::atomic<double> fraction = 1;
};

constinit std::array<DevicePool, 128> pools{};

enum class Stage { kNotFollowed, kHooked, kTracked };
constinit std::atomic<Stage> stage{Stage::kNotFollowed};
constinit void* native_allocator = nullptr;
constinit SnapshotReader snapshot_reader;
constinit std::atomic<bool> has_served{false};
// While this thread takes a baseline, how many devices the snapshot has reached. Its notices all name device 0.
[[gnu::tls_model("initial-exec")]] constinit thread_local int* devices_marked = nullptr;

constinit struct {
  DataPtr (*allocate)(void*, size_t);
  void* (*raw_alloc)(void*, size_t);
  void* (*raw_alloc_with_stream)(void*, size_t, void*);
  void (*init)(void*, int);
  bool (*initialised)(void*);
  void (*set_fraction)(void*, double, int);
  double (*get_fraction)(void*, int);
  void (*attach_tracker)(void*, std::function<void(const TraceEntry&)>);
  int (*get_device)(int*);
  void (*report)(void*, int64_t, size_t, size_t, DeviceName);
} real{};

DevicePool& pool_of(int device) { return pools[device & (pools.size() - 1)]; }

uint64_t limit_of(int device) {
  const double fraction = pool_of(device).fraction;
  return fraction < 1 ? static_cast<uint64_t>(fraction * static_cast<double>(recorder::describe_device(device))) : 0;
}

// A graph's checkpoint restores blocks with no request.
recorder::Caller current_caller() {
  if (thread_slots.request == nullptr) return this_thread().capture_caller();
  const recorder::Caller caller = thread_slots.request->caller;
  return caller.thread != 0 ? caller : recorder::Caller{recorder::before_attach_site(), this_thread().id()};
}

void record_out_of_memory(const TraceEntry& entry, const recorder::Pool& pool) {
  recorder::PoolRequest unseen{.bytes = entry.size, .caller = current_caller(), .driver_refusal = {}};
  recorder::PoolRequest& request = thread_slots.request != nullptr ? *thread_slots.request : unseen;
  // An expandable segment asks the driver a page at a time.
  const uint64_t growth =
      std::max(caching::segment_size(entry.size), request.driver_refusal ? refusal_of(request).growth : 0);
  request.refusal_recorded = true;
  pool.record_refusal(request, lane_of(entry), growth, limit_of(entry.device));
}

void record_segment(const TraceEntry& entry, DevicePool& pool, EventKind kind) {
  const bool grows = kind == EventKind::SEGMENT_ALLOC || kind == EventKind::SEGMENT_MAP;
  pool.reserved += grows ? entry.size : -entry.size;
  const recorder::Caller caller = grows ? current_caller() : recorder::Caller{};
  pool.trace.record_segment(kind, caller, entry.address, entry.size, lane_of(entry));
}

void mark_baseline(DevicePool& pool) {
  pool.pending.address = pool.allocated = pool.reserved = 0;
  pool.trace.forget_differences();
  pool.gate.mark();
}

void record_entry(const TraceEntry& entry) {
  if (entry.action == TraceEntry::kSnapshot && devices_marked != nullptr) mark_baseline(pool_of((*devices_marked)++));
  DevicePool& pool = pool_of(entry.device);
  if (entry.action > TraceEntry::kOom || entry.action == TraceEntry::kSnapshot || !pool.gate.follows()) return;
  if (pool.trace.heap() == 0) pool.trace = recorder::Pool(entry.device, Memory::DEVICE, kFramework, {}, &pool.gate);
  switch (entry.action) {
    case TraceEntry::kAlloc:
      pool.pending = pool.trace.allocation(current_caller(), entry.address, entry.size, 0,
                                           this_thread().tensor_id(entry.size), lane_of(entry));
      break;
    case TraceEntry::kFreeRequested:
      pool.pending = {.kind = EventKind::FREE_REQUESTED, .heap = pool.trace.heap(), .address = entry.address};
      break;
    case TraceEntry::kFreeCompleted:
      // Most frees complete at once, and then one event says both.
      if (pool.pending.address == entry.address) pool.pending.kind = EventKind::NO_EVENT;
      pool.trace.record_free(entry.address);
      break;
    case TraceEntry::kSegmentAlloc:
      return record_segment(entry, pool, EventKind::SEGMENT_ALLOC);
    case TraceEntry::kSegmentFree:
      return record_segment(entry, pool, EventKind::SEGMENT_FREE);
    case TraceEntry::kSegmentMap:
      return record_segment(entry, pool, EventKind::SEGMENT_MAP);
    case TraceEntry::kSegmentUnmap:
      return record_segment(entry, pool, EventKind::SEGMENT_UNMAP);
    default:
      if (pool.gate.wait_until_open()) record_out_of_memory(entry, pool.trace);
  }
}

void audit(DevicePool& pool, uint64_t allocated, uint64_t reserved) {
  pool.trace.audit(static_cast<int64_t>(allocated - pool.allocated - pool.baseline.allocated),
                   static_cast<int64_t>(reserved - pool.reserved - pool.baseline.reserved));
}

void on_report(void* pointer, int64_t change, size_t allocated, size_t reserved, DeviceName device) {
  if (device.type == DeviceName::kCuda) {
    guarded([&] {
      DevicePool& pool = pool_of(device.index);
      if (!pool.gate.follows()) return has_served.store(true, std::memory_order_relaxed);
      if (pool.pending.address == reinterpret_cast<uint64_t>(pointer)) {
        pool.allocated += change;
        pool.pending.size = change;
        if (pool.pending.kind != EventKind::NO_EVENT) pool.trace.record(pool.pending);
      }
      pool.pending.address = 0;
      if (pool.gate.is_open()) audit(pool, allocated, reserved);
    });
  }
  real.report(pointer, change, allocated, reserved, device);
}

// Absurd sizes, the cudaMallocAsync backend and uncached allocation all fail without telling a tracker.
void describe_failure(recorder::Refusal& refusal) {
  if (refusal.heap == 0) {
    // PyTorch's own idea of the device, since there may be no context yet. Newer versions write only the low byte.
    refusal.device = 0;
    if (real.get_device == nullptr || real.get_device(&refusal.device) != 0) return;
    refusal.heap = recorder::heap_id(refusal.device, Memory::DEVICE, kFramework);
  }
  if (refusal.device == kHost) return;
  refusal.limit = limit_of(refusal.device);
  // Without its baseline, the pool would seem empty.
  if (!pool_of(refusal.device).gate.wait_until_open()) refusal.heap = 0;
}

DataPtr on_allocate(void* self, size_t bytes) {
  return Request(bytes, describe_failure).serve([&] { return real.allocate(self, bytes); });
}

void* on_raw_alloc(void* self, size_t bytes) {
  return Request(bytes, describe_failure).serve([&] { return real.raw_alloc(self, bytes); });
}

void* on_raw_alloc_with_stream(void* self, size_t bytes, void* stream) {
  return Request(bytes, describe_failure).serve([&] { return real.raw_alloc_with_stream(self, bytes, stream); });
}

void note_fraction(int device, double fraction) {
  if (pool_of(device).fraction.exchange(fraction) == fraction) return;
  char text[32];
  const char* end = std::to_chars(text, text + sizeof text, fraction, std::chars_format::general, 6).ptr;
  recorder::note_setting("memory_fraction[" + std::to_string(device) + "]", {text, end});
}

void on_set_fraction(void* self, double fraction, int device) {
  real.set_fraction(self, fraction, device);
  note_fraction(static_cast<int8_t>(device), fraction);
}

void attach_tracker() {
  if (Stage hooked = Stage::kHooked; !stage.compare_exchange_strong(hooked, Stage::kTracked)) return;
  real.attach_tracker(native_allocator, [](const TraceEntry& entry) { guarded([&] { record_entry(entry); }); });
}

// A tracker that is attached before this is silently dropped.
void on_init(void* self, int devices) {
  real.init(self, devices);
  // After an attach, the baseline does the rest.
  if (recorder::baseline_number() != 0) return has_served.store(true);
  attach_tracker();
  // Versions that lack this setting may make a context on each device that they are asked about.
  if (!environment_sets_fraction()) return;
  for (int device = 0; device < devices && real.get_fraction != nullptr; ++device) {
    note_fraction(device, real.get_fraction(self, device));
  }
}

// The allocator calls itself initialised while it still sets up its devices. That is over once it has served a block,
// and an idle job shows it by a context that has outlived any set-up.
bool has_started() {
  if (has_served) return true;
  if (!real.initialised(native_allocator) || recorder::devices_with_context().value_or(std::vector<int>()).empty())
    return false;
  for (int waited_ms = 0; waited_ms < 200 && !has_served; ++waited_ms)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return has_served = true;
}

bool take_baseline() {
  int devices = 0;
  const recorder::ScopedSlot counting(devices_marked, &devices);
  std::optional<std::vector<DeviceBaseline>> baselines = snapshot_reader.record_snapshot(native_allocator);
  const bool known = baselines && devices != 0 && std::ssize(*baselines) <= devices;
  if (known) baselines->resize(devices);
  for (int device = 0; device < devices; ++device) {
    DevicePool& pool = pool_of(device);
    if (known) pool.baseline = (*baselines)[device];
    known ? pool.gate.open() : pool.gate.give_up();
  }
  // Asking may call the driver, which must not spoil another thread's graph capture.
  const recorder::RelaxedCapture relaxed;
  for (int device = 0; known && device < devices && real.get_fraction != nullptr; ++device) {
    if ((*baselines)[device].reserved != 0) note_fraction(device, real.get_fraction(native_allocator, device));
  }
  return known;
}

void hook_requests(const VirtualTable& table) {
  redirect_slot(table.slot("8allocateEm"), on_allocate, real.allocate);
  redirect_slot(table.slot("9raw_allocEm"), on_raw_alloc, real.raw_alloc);
  redirect_slot(table.slot("21raw_alloc_with_streamEmP11CUstream_st"), on_raw_alloc_with_stream,
                real.raw_alloc_with_stream);
  redirect_slot(table.slot("17setMemoryFractionEd"), on_set_fraction, real.set_fraction);
}

std::string hook_native(const LoadedLibrary& c10_cuda, const VirtualTable& table) {
  void** init = table.slot("4initEi");
  if (init == nullptr || table.slot("8allocateEm") == nullptr)
    return "libc10_cuda.so is stripped, or its layout is not known";
  if (!table.bind(real.attach_tracker, "27attachAllocatorTraceTrackerESt8function"))
    return "versions before 2.2 have no tracker";
  table.bind(real.get_fraction, "17getMemoryFractionE");
  if (recorder::baseline_number() != 0 &&
      !(table.bind(real.initialised, "11initializedEv") && snapshot_reader.bind(c10_cuda, table))) {
    return kUnknownSnapshot;
  }
  if (!c10_cuda.redirect_import(kReport, on_report, real.report) || !redirect_slot(init, on_init, real.init)) {
    return "its allocator could not be hooked";
  }
  hook_requests(table);
  hook_lanes(table);
  stage = Stage::kHooked;
  return {};
}

}  // namespace

Backend hook_device_pool(const LoadedLibrary& c10_cuda) {
  constexpr char kNative[] = "NativeCachingAllocator";
  constexpr char kAsync[] = "CudaMallocAsyncAllocator";
  const auto allocator = c10_cuda.symbol<void****>("_ZN3c104cuda20CUDACachingAllocator9allocatorE");
  if (allocator == nullptr || *allocator == nullptr) return {"", "versions before 2.2 have no tracker"};
  for (const char* name : {"_ZN3c104cuda9GetDeviceEPa", "_ZN3c104cuda9GetDeviceEPi"}) {
    if (real.get_device == nullptr) real.get_device = c10_cuda.symbol<decltype(real.get_device)>(name);
  }
  native_allocator = *allocator;
  void** slots = **allocator;
  const char* type_name = slots[-1] != nullptr ? static_cast<const char* const*>(slots[-1])[1] : "";
  if (std::strstr(type_name, kNative) != nullptr) return {"native", hook_native(c10_cuda, {c10_cuda, slots, kNative})};
  if (std::strstr(type_name, kAsync) == nullptr) return {"pluggable", "the job brings an allocator of its own"};
  if (recorder::baseline_number() != 0)
    return {"cudaMallocAsync", "an attach cannot list the blocks of cudaMallocAsync"};
  // Each tensor is one driver call, so the driver layer is the pool.
  recorder::claim_stream_ordered_pools(kFramework);
  hook_requests({c10_cuda, slots, kAsync});
  return {"cudaMallocAsync", ""};
}

bool give_baseline() {
  static constinit uint32_t given = 0;
  if (stage == Stage::kNotFollowed || given == recorder::baseline_number() || !has_started()) return true;
  given = recorder::baseline_number();
  attach_tracker();
  if (take_baseline()) return true;
  stage = Stage::kNotFollowed;
  return false;
}

}  // namespace whyoom::interpose::pytorch
