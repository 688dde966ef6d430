#include "interpose/cuda/ways_in.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "cupti/subscriber.h"
#include "recorder/devices/devices.h"
#include "recorder/devices/driver_caches.h"
#include "recorder/session/loader.h"
#include "recorder/session/process.h"
#include "recorder/session/session.h"

namespace whyoom::interpose {
namespace {

using recorder::guarded;
using recorder::thread_slots;

constexpr int kFirstUnknownVersion = 14000;

template <class Value, class Projection>
DriverCall* find_row(const Value& value, Projection projection) {
  const auto row = std::ranges::find(driver_calls(), value, projection);
  return row != driver_calls().end() ? &*row : nullptr;
}

void* wrap(DriverCall& row, void* real) {
  if (recorder::is_own_address(real)) return real;
  for (size_t copy = 1; copy < DriverCall::kCopies; ++copy) {
    void* bound = nullptr;
    if (row.real[copy].compare_exchange_strong(bound, real) || bound == real) return row.wrapper(copy);
  }
  recorder::warn(std::string("Some calls of ") + row.name + " are missing: too many libraries define it.");
  return real;
}

void begin_call(const DriverCall& row, const void* parameters, Call& call) {
  recorder::begin_memory_call();
  row.before(parameters, call);
}

void end_call(const DriverCall& row, const void* parameters, Call& call) {
  // A refusal is sampled at once, and has changed nothing.
  if (!call.succeeded()) recorder::end_memory_call();
  row.after(parameters, call);
  const std::optional<int> changed_device = call.finish();
  if (call.succeeded()) recorder::end_memory_call();
  if (changed_device) recorder::sample_after_change(*changed_device);
}

// The call that CUPTI has seen this thread enter.
struct EnteredCall {
  Call call;
  uint32_t id;
  uint32_t baseline;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local EnteredCall* entered = nullptr;
// Those whose exit an unsubscription hides would leave every later sample unsettled.
constinit std::atomic<int> unfinished_calls{0};

void on_cupti_entry(uint32_t callback_id, const void* parameters, uint32_t id) {
  const DriverCall* row = find_row(callback_id, &DriverCall::callback_id);
  if (row == nullptr || row->role != Role::kMemory || thread_slots.in_driver_call || !recorder::begin_recording())
    return;
  guarded([&] {
    if (entered != nullptr && entered->baseline == recorder::baseline_number()) return;  // the outer call is recorded
    delete std::exchange(entered,
                         new EnteredCall{{row->name, row->per_thread_stream()}, id, recorder::baseline_number()});
    ++unfinished_calls;
    begin_call(*row, parameters, entered->call);
  });
}

void on_cupti_exit(uint32_t callback_id, const void* parameters, CUresult result, uint32_t id) {
  if (entered == nullptr && result == CUDA_ERROR_OUT_OF_MEMORY) {
    const DriverCall* row = find_row(callback_id, &DriverCall::callback_id);
    if (row != nullptr && row->role == Role::kMayRunOut && !thread_slots.in_brief_wrapper)
      WrappedCall(*row, parameters).finish(result);
  }
  if (entered == nullptr || entered->id != id) return;
  const std::unique_ptr<EnteredCall> ended(std::exchange(entered, nullptr));
  guarded([&] {
    if (ended->baseline != recorder::baseline_number()) return;
    --unfinished_calls;
    ended->call.set_result(result);
    end_call(*find_row(callback_id, &DriverCall::callback_id), parameters, ended->call);
  });
}

// For a context that the runtime destroys by a private route.
void on_context_destroyed(CUcontext context) {
  guarded([&] { remove_context(context, next_block_serial(), recorder::this_thread().capture_caller().site); });
}

void subscribe() {
  cupti::Listener listener{{}, on_cupti_entry, on_cupti_exit, on_context_destroyed};
  for (const DriverCall& row : driver_calls()) {
    if ((row.role == Role::kMemory || row.role == Role::kMayRunOut) && row.callback_id != 0)
      listener.callback_ids.push_back(row.callback_id);
  }
  cupti::subscribe(std::move(listener));
}

void subscribe_if_wanted() {
  static constinit std::atomic<bool> tried{false};
  if (tried || !recorder::is_switched_on("WHYOOM_CUPTI") || !recorder::is_preloaded()) return;
  const int job_errno = errno;
  if (recorder::loaded_library("libcuda.so.1") != nullptr && !tried.exchange(true)) subscribe();
  errno = job_errno;
}

// A program that links the driver may never pass a wrapper.
[[gnu::constructor]] void subscribe_at_load() { subscribe_if_wanted(); }

}  // namespace

void listen_to_cupti() {
  for (int calls = unfinished_calls.exchange(0); calls > 0; --calls) recorder::end_memory_call();
  forget_all_blocks();
  recorder::forget_driver_caches();
  subscribe();
}

bool is_driver_call(std::string_view name) { return find_row(name, &DriverCall::name) != nullptr; }

void* wrap_symbol(std::string_view name, void* real) { return wrap(*find_row(name, &DriverCall::name), real); }

void* wrap_entry_point(std::string_view base_name, int version, uint64_t flags, void* real) {
  const bool per_thread = (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0;
  DriverCall* newest = nullptr;  // the table lists a call's forms from old to new
  for (DriverCall& row : driver_calls()) {
    const bool fits =
        row.base_name == base_name && row.since_version <= version && (per_thread || !row.per_thread_stream());
    if (fits) newest = &row;
  }
  if (newest == nullptr) return real;
  // A later CUDA may have changed the parameters, unless it hands out the form that we know.
  if (version >= kFirstUnknownVersion && real != real_function(*newest, 0)) {
    recorder::warn("Calls of " + std::string(base_name) + " are missing: this CUDA is newer than whyoom.");
    return real;
  }
  return wrap(*newest, real);
}

void* real_function(DriverCall& row, size_t copy) {
  void* real = row.real[copy].load(std::memory_order_acquire);
  return real != nullptr ? real : row.real[copy] = recorder::find_definition(row.name);
}

WrappedCall::WrappedCall(const DriverCall& row, const void* parameters)
    : row_(row),
      parameters_(parameters),
      call_(row.name, row.per_thread_stream()),
      recorded_(row.role != Role::kInitialise && row.role != Role::kLookUp && !thread_slots.in_driver_call &&
                recorder::begin_recording()) {
  if (row.role == Role::kInitialise) subscribe_if_wanted();
  if (!recorded_) return;
  thread_slots.in_driver_call = true;
  guarded([&] { begin_call(row_, parameters_, call_); });
}

WrappedCall::~WrappedCall() {
  if (recorded_) thread_slots.in_driver_call = false;
}

CUresult WrappedCall::finish(CUresult result) {
  call_.set_result(result);
  if (row_.role == Role::kLookUp) row_.after(parameters_, call_);
  if (recorded_) guarded([&] { end_call(row_, parameters_, call_); });
  return result;
}

}  // namespace whyoom::interpose
