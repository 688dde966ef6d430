#include "recorder/pool.h"

#include <thread>
#include <utility>

#include "recorder/session/definitions.h"
#include "recorder/session/uncancellable.h"

namespace whyoom::recorder {

void note_framework(const FrameworkNote& framework) {
  observe_eventually(wire::Note::framework, [&](Fields& fields) {
    fields.add_text(wire::Framework::name, framework.name);
    fields.add_text(wire::Framework::version, framework.version);
    fields.add_text(wire::Framework::backend, framework.backend);
    fields.add_text(wire::Framework::not_followed, framework.not_followed);
    fields.add_text(wire::Framework::directory, framework.directory);
  });
}

void note_setting(std::string_view name, std::string_view value) {
  observe_eventually(wire::Note::setting, [&](Fields& setting) {
    setting.add_text(wire::Setting::name, name);
    setting.add_text(wire::Setting::value, value);
  });
}

void note_variables(std::span<const char* const> names) {
  for (const char* name : names) {
    if (const char* value = getenv(name)) note_setting(name, value);
  }
}

void BaselineGate::mark() {
  const std::lock_guard lock(mutex_);
  if (held_ == nullptr) held_ = new std::vector<Event>;
  held_->clear();
  marked_ = baseline_number();
}

void BaselineGate::hold(const Event& event) {
  const std::lock_guard lock(mutex_);
  is_open() ? record(event) : held_->push_back(event);
}

void BaselineGate::open() {
  const std::lock_guard lock(mutex_);
  for (const Event& event : std::exchange(*held_, {})) record(event);
  opened_ = baseline_number();
}

bool BaselineGate::wait_until_open() const {
  const Uncancellable uncancellable;
  for (int waited_ms = 0; waited_ms < 1000 && follows() && !is_open(); ++waited_ms) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return is_open();
}

Pool::Pool(int device, Memory memory, std::string_view framework, std::string_view name, BaselineGate* gate)
    : device_(device), heap_(heap_id(device, memory, framework, name)), gate_(gate) {}

void Pool::record_refusal(const PoolRequest& request, uint32_t lane, uint64_t growth, uint64_t limit,
                          bool harmless) const {
  Refusal refusal = refusal_of(request);
  refusal.device = device_;
  refusal.heap = heap_;
  refusal.lane = lane;
  refusal.growth = growth;
  refusal.limit = limit;
  refusal.harmless = harmless;
  recorder::record_refusal(refusal);
}

void Pool::record_policy(const PoolPolicy& policy) const {
  observe(wire::Note::pool_policy, [&](Fields& fields) {
    using Field = wire::PoolPolicy;
    fields.add_uint32(Field::heap, heap_);
    fields.add_uint64(Field::limit, policy.limit);
    if (policy.grows) fields.add_bool(Field::grows, *policy.grows);
    if (policy.garbage_collection) fields.add_bool(Field::garbage_collection, *policy.garbage_collection);
    fields.add_bool(Field::partitioned, policy.partitioned);
  });
}

void Pool::record_audit(int64_t allocated_difference, int64_t reserved_difference) {
  differences_ = {allocated_difference, reserved_difference};
  observe(wire::Note::audit, [&](Fields& fields) {
    fields.add_uint32(wire::Audit::heap, heap_);
    fields.add_sint64(wire::Audit::allocated_difference, allocated_difference);
    fields.add_sint64(wire::Audit::reserved_difference, reserved_difference);
  });
}

}  // namespace whyoom::recorder
