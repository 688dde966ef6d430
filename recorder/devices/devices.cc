#include "recorder/devices/devices.h"

#include <condition_variable>
#include <map>
#include <mutex>

#include "recorder/devices/driver.h"
#include "recorder/devices/driver_caches.h"
#include "recorder/devices/host_memory.h"
#include "recorder/devices/nvml.h"
#include "recorder/journal/trace_writer.h"
#include "recorder/session/process.h"
#include "recorder/session/session.h"
#include "recorder/session/signals.h"
#include "recorder/session/uncancellable.h"

namespace whyoom::recorder {
namespace {

using namespace std::chrono_literals;

constexpr auto kIdlePeriod = 1s;
constexpr auto kBusyPeriod = 250ms;
constexpr auto kNvmlPatience = 2s;
// An unchanged sample is repeated this often, so that the trace of a process that is killed shows how long it lived.
constexpr uint64_t kHeartbeatUs = 5'000'000;
constexpr uint64_t kChangeIntervalUs = 20'000;
// NVML and /proc cost half a millisecond, so only the start of a burst of refusals asks them every time.
constexpr int kFailuresAlwaysSampled = 32;
constexpr uint64_t kFailureIntervalUs = 50'000;
constexpr uint64_t kNotableHostChange = 16 << 20;

struct Card {
  std::optional<DeviceIdentity> identity;  // set once; absent while the driver has not answered
  int contexts = 0;
  std::string last_sample;
  uint64_t last_noted = 0;
  uint64_t calls_at_last_sample = 0;
  uint64_t checkpoints_at_last_sample = 0;

  bool integrated() const { return identity && identity->integrated; }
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
  std::atomic<bool> any_known = false;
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

// Returns false if a memory call overlapped it, in which case it is kept only on request.
bool take_sample(int device, bool ask_nvml, bool keep_unsettled) {
  Devices& all = devices();
  const uint64_t calls_before = all.calls_ended;
  std::unique_lock lock(all.mutex);
  Card& card = all.cards.at(device);
  if (!card.identity) return true;
  lock.unlock();

  refresh_stream_ordered_pools(device);
  const std::optional<CardUse> listed = ask_nvml ? query_nvml(*card.identity) : std::nullopt;
  const std::optional<uint64_t> free = current_device() == device ? free_memory() : std::nullopt;
  if (!listed && !free) return true;
  const CardUse use = listed.value_or(CardUse{});
  const bool primary_active = has_primary_context(device).value_or(current_device() == device);
  const std::vector<uint32_t> related = keep_unsettled ? related_among(use.pids) : std::vector<uint32_t>();

  // Held until the sample is journalled, so that no call can begin in between.
  lock.lock();
  const bool settled = all.calls_begun == calls_before;
  if (!settled && !keep_unsettled) return false;
  const auto fill = [&](Fields& sample) {
    sample.add_int32(wire::Sample::device, device);
    sample.add_uint64(wire::Sample::free_bytes, free.value_or(use.free_bytes));
    if (free && listed) sample.add_uint64(wire::Sample::card_free_bytes, use.free_bytes);
    sample.add_bool(wire::Sample::settled, settled);
    sample.add_bool(wire::Sample::has_context, primary_active || card.contexts > 0);
    sample.add_bool(wire::Sample::has_processes, use.has_processes);
    sample.add_packed_uint32(wire::Sample::pid, use.pids.begin(), use.pids.end());
    sample.add_packed_uint64(wire::Sample::process_bytes, use.process_bytes.begin(), use.process_bytes.end());
    sample.add_packed_uint32(wire::Sample::related_pid, related.begin(), related.end());
  };
  std::string timeless = encode_note(wire::Note::sample, 0, fill);
  const uint64_t checkpoints = checkpoints_written;
  // After an attach, a pool's baseline changes what is recorded without any call.
  const bool repeats = baseline_number() == 0 && timeless == card.last_sample &&
                       calls_before == card.calls_at_last_sample && checkpoints == card.checkpoints_at_last_sample;
  if (!repeats || keep_unsettled || now() - card.last_noted >= kHeartbeatUs) {
    observe(wire::Note::sample, fill);
    card.last_noted = now();
  }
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
      shares_host_memory |= card.integrated();
    }
    lock.unlock();
    guarded([&] {
      for (const int device : ordinals) {
        describe_device(device);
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

bool any_device_is_known() { return devices().any_known; }

uint64_t describe_device(int device) {
  Devices& all = devices();
  std::unique_lock lock(all.mutex);
  Card& card = all.cards[device];
  if (card.identity) return card.identity->total_bytes;
  lock.unlock();
  const std::optional<DeviceIdentity> identity = identify_device(device);
  if (!identity) return 0;

  lock.lock();
  if (card.identity) return identity->total_bytes;
  card.identity = identity;
  all.any_known = true;
  observe(wire::Note::device, [&](Fields& fields) {
    fields.add_int32(wire::Device::ordinal, device);
    fields.add_text(wire::Device::uuid, identity->uuid);
    fields.add_text(wire::Device::name, identity->name);
    fields.add_uint64(wire::Device::total_bytes, identity->total_bytes);
    fields.add_bool(wire::Device::integrated, identity->integrated);
  });
  all.next_change_sample = 0;
  return identity->total_bytes;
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

bool sample_at_failure(int device) {
  if (dormant()) return false;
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
    if (ordinal != device && !(device == kHost && card.integrated())) continue;
    affected.push_back(ordinal);
    host_affected |= card.integrated();
  }
  lock.unlock();
  for (const int ordinal : affected) {
    if (!take_sample(ordinal, thorough, true) && thorough) take_sample(ordinal, true, true);
  }
  if (host_affected && thorough) observe_host(read_host_memory());
  return thorough;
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

void forget_parents_devices() { new (&devices()) Devices; }

}  // namespace whyoom::recorder
