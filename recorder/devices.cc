#include "recorder/devices.h"

#include <condition_variable>
#include <map>
#include <mutex>

#include "recorder/driver.h"
#include "recorder/driver_caches.h"
#include "recorder/host_memory.h"
#include "recorder/nvml.h"
#include "recorder/session.h"
#include "recorder/signals.h"
#include "recorder/trace_writer.h"
#include "recorder/uncancellable.h"

namespace whyoom::recorder {
namespace {

using namespace std::chrono_literals;

constexpr auto kIdlePeriod = 1s;
constexpr auto kBusyPeriod = 250ms;
constexpr auto kNvmlPatience = 2s;
constexpr uint64_t kChangeIntervalUs = 20'000;
// NVML and /proc cost half a millisecond, so only the start of a burst of refusals asks them every time.
constexpr int kFailuresAlwaysSampled = 32;
constexpr uint64_t kFailureIntervalUs = 50'000;
constexpr uint64_t kNotableHostChange = 16 << 20;

struct Card {
  std::string uuid;
  uint64_t total = 0;
  bool integrated = false;
  int contexts = 0;
  std::string last_sample;
  uint64_t calls_at_last_sample = 0;
  uint64_t checkpoints_at_last_sample = 0;
};

struct FailureBurst {
  int count = 0;
  uint64_t next_time = 0;

  bool admit(uint64_t time) {
    if (count == kFailuresAlwaysSampled && time < next_time) return false;
    count = std::min(count + 1, kFailuresAlwaysSampled);
    next_time = time + kFailureIntervalUs;
    return true;
  }
};

struct Devices {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<int, Card> cards;
  uint64_t calls_begun = 0;
  std::atomic<uint64_t> calls_ended = 0;
  std::atomic<uint64_t> next_change_sample = 0;
  FailureBurst device_failures;
  FailureBurst host_failures;
  bool nvml_tried = false;
  bool sample_wanted = false;
  bool stop_wanted = false;
  bool running = false;
};

Devices& devices() {
  static auto& instance = *new Devices;
  return instance;
}

std::string format_uuid(const CUuuid& uuid) {
  std::string text = "GPU";
  for (int index = 0; index < 16; ++index) {
    if (index == 0 || index == 4 || index == 6 || index == 8 || index == 10) text += '-';
    const auto byte = static_cast<uint8_t>(uuid.bytes[index]);
    text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
  return text;
}

// While any thread captures a graph, some queries would spoil that capture unless this thread opts out.
class RelaxedCapture {
 public:
  RelaxedCapture() : exchanged_(driver().exchange_capture_mode(&mode_)) {}
  ~RelaxedCapture() {
    if (exchanged_) driver().exchange_capture_mode(&mode_);
  }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool exchanged_;
};

std::optional<CardUse> measure(int device, const std::string& uuid, bool ask_nvml) {
  std::optional<CardUse> use = ask_nvml ? query_nvml(uuid) : std::nullopt;
  size_t free = 0;
  size_t total = 0;
  if (current_device() == device && driver().memory_info(&free, &total)) {
    if (!use) use.emplace();
    use->free_bytes = free;
  }
  return use;
}

// Returns false if a memory call overlapped it, in which case it is kept only on request.
bool take_sample(int device, bool ask_nvml, bool keep_unsettled) {
  Devices& all = devices();
  const uint64_t calls_before = all.calls_ended;
  std::unique_lock lock(all.mutex);
  Card& card = all.cards.at(device);
  lock.unlock();

  const RelaxedCapture relaxed;
  refresh_stream_ordered_pools(device);
  const std::optional<CardUse> use = measure(device, card.uuid, ask_nvml);
  if (!use) return true;
  unsigned flags = 0;
  int primary_active = 0;
  driver().primary_context_state(device, &flags, &primary_active);

  // Held until the sample is journalled, so that no call can begin in between.
  lock.lock();
  const bool settled = all.calls_begun == calls_before;
  if (!settled && !keep_unsettled) return false;
  const auto fill = [&](Fields& sample) {
    sample.add_int32(wire::Sample::device, device);
    sample.add_uint64(wire::Sample::free_bytes, use->free_bytes);
    sample.add_bool(wire::Sample::settled, settled);
    sample.add_bool(wire::Sample::has_context, primary_active != 0 || card.contexts > 0);
    sample.add_bool(wire::Sample::has_processes, use->has_processes);
    sample.add_packed_uint32(wire::Sample::pid, use->pids.begin(), use->pids.end());
    sample.add_packed_uint64(wire::Sample::process_bytes, use->process_bytes.begin(), use->process_bytes.end());
  };
  std::string timeless = encode_note(wire::Note::sample, 0, fill);
  const uint64_t checkpoints = checkpoints_written;
  const bool repeats = timeless == card.last_sample && calls_before == card.calls_at_last_sample &&
                       checkpoints == card.checkpoints_at_last_sample;
  if (!repeats || keep_unsettled) observe(wire::Note::sample, fill);
  card.last_sample = std::move(timeless);
  card.calls_at_last_sample = calls_before;
  card.checkpoints_at_last_sample = checkpoints;
  return settled;
}

void observe_host(const HostMemory& memory) {
  observe(wire::Note::host_memory, [&](Fields& fields) {
    using Field = wire::HostMemory;
    for (const auto& [field, bytes] :
         {std::pair(Field::total_bytes, memory.total_bytes), std::pair(Field::available_bytes, memory.available_bytes),
          std::pair(Field::cgroup_limit, memory.cgroup_limit), std::pair(Field::cgroup_usage, memory.cgroup_usage),
          std::pair(Field::lock_limit, memory.lock_limit)}) {
      if (bytes) fields.add_uint64(field, *bytes);
    }
  });
}

// NVML cannot say how full an integrated GPU is, and the sampler has no context in which to ask the driver.
void follow_host(uint64_t& last_available) {
  const HostMemory memory = read_host_memory();
  const uint64_t available = memory.available_bytes.value_or(0);
  if (std::max(available, last_available) - std::min(available, last_available) < kNotableHostChange) return;
  last_available = available;
  observe_host(memory);
}

void run_sampler() {
  uint64_t host_available = 0;
  Devices& all = devices();
  std::unique_lock lock(all.mutex);
  if (!all.nvml_tried) {
    lock.unlock();
    initialise_nvml();
    lock.lock();
  }
  all.nvml_tried = true;
  all.changed.notify_all();
  for (bool last = false; !(last && all.stop_wanted) && recording();) {
    all.changed.wait_for(lock, kIdlePeriod, [&] { return all.sample_wanted || all.stop_wanted; });
    all.sample_wanted = false;
    last = all.stop_wanted;
    std::vector<int> ordinals;
    ordinals.reserve(all.cards.size());
    bool shares_host_memory = false;
    for (const auto& [device, card] : all.cards) {
      ordinals.push_back(device);
      shares_host_memory |= card.integrated;
    }
    lock.unlock();
    guarded([&] {
      for (const int device : ordinals) {
        if (!spilling()) take_sample(device, true, false);
      }
      if (shares_host_memory && !spilling()) follow_host(host_available);
    });
    lock.lock();
    all.changed.wait_for(lock, kBusyPeriod, [&] { return all.stop_wanted; });
  }
  all.running = false;
  all.changed.notify_all();
}

}  // namespace

uint64_t describe_device(int device) {
  Devices& all = devices();
  std::unique_lock lock(all.mutex);
  if (const auto known = all.cards.find(device); known != all.cards.end()) return known->second.total;
  lock.unlock();

  CUuuid uuid{};
  char name[256] = {};
  size_t total = 0;
  int integrated = 0;
  driver().device_uuid(&uuid, device);
  driver().device_name(name, sizeof name - 1, device);
  driver().device_total(&total, device);
  driver().device_attribute(&integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, device);

  lock.lock();
  const auto [card, added] = all.cards.try_emplace(device, Card{format_uuid(uuid), total, integrated != 0});
  if (!added) return total;
  observe(wire::Note::device, [&, &uuid_text = card->second.uuid](Fields& fields) {
    fields.add_int32(wire::Device::ordinal, device);
    fields.add_text(wire::Device::uuid, uuid_text);
    fields.add_text(wire::Device::name, name);
    fields.add_uint64(wire::Device::total_bytes, total);
    fields.add_bool(wire::Device::integrated, integrated != 0);
  });
  all.next_change_sample = 0;
  return total;
}

void count_context(int device, int change) {
  describe_device(device);
  const std::lock_guard lock(devices().mutex);
  devices().cards.at(device).contexts += change;
}

void begin_memory_call() {
  const std::lock_guard lock(devices().mutex);
  ++devices().calls_begun;
}

void end_memory_call() { ++devices().calls_ended; }

void sample_after_change(int device) {
  Devices& all = devices();
  const uint64_t time = now();
  if (time < all.next_change_sample || dormant() || spilling() || current_device() != device) return;
  const Uncancellable uncancellable;
  describe_device(device);
  all.next_change_sample = time + kChangeIntervalUs;
  take_sample(device, false, false);
  const std::lock_guard lock(all.mutex);
  all.sample_wanted = true;
  all.changed.notify_all();
}

void sample_at_failure(int device) {
  if (dormant()) return;
  const Uncancellable uncancellable;
  Devices& all = devices();
  if (device != kHost) describe_device(device);
  std::unique_lock lock(all.mutex);
  // A job can fail in its first second, and then the other processes on the card are the likeliest cause.
  if (device != kHost && all.device_failures.count == 0) {
    all.changed.wait_for(lock, kNvmlPatience, [&] { return all.nvml_tried; });
  }
  const bool thorough = (device == kHost ? all.host_failures : all.device_failures).admit(now());
  // An integrated GPU and pinned memory draw on the same RAM.
  std::vector<int> affected;
  bool host_affected = device == kHost;
  for (const auto& [ordinal, card] : all.cards) {
    if (ordinal != device && !(device == kHost && card.integrated)) continue;
    affected.push_back(ordinal);
    host_affected |= card.integrated;
  }
  lock.unlock();
  for (const int ordinal : affected) {
    if (!take_sample(ordinal, thorough, true) && thorough) take_sample(ordinal, true, true);
  }
  if (host_affected && thorough) observe_host(read_host_memory());
}

void start_sampling() {
  Devices& all = devices();
  const std::lock_guard lock(all.mutex);
  all.stop_wanted = false;
  all.sample_wanted = true;
  all.next_change_sample = 0;
  all.device_failures = all.host_failures = {};
  for (auto& [device, card] : all.cards) card.last_sample.clear();
  if (!all.running) start_background_thread("whyoom-sampler", run_sampler);
  all.running = true;
}

void stop_sampling() {
  Devices& all = devices();
  std::unique_lock lock(all.mutex);
  all.stop_wanted = true;
  all.changed.notify_all();
  all.changed.wait_for(lock, kNvmlPatience, [&] { return !all.running; });
}

}  // namespace whyoom::recorder
