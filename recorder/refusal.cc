#include "recorder/refusal.h"

#include "recorder/devices/devices.h"
#include "recorder/devices/driver.h"
#include "recorder/session/session.h"
#include "recorder/session/uncancellable.h"

namespace whyoom::recorder {

void record_refusal(const Refusal& refusal) {
  const bool thorough = !refusal.inside_pool && sample_at_failure(refusal.device);
  const std::string_view name = refusal.error != 0 ? error_name(refusal.error) : "";
  observe(wire::Note::refusal, [&](Fields& fields) {
    using Field = wire::Refusal;
    fields.add_uint32(Field::heap, refusal.heap);
    if (refusal.requested) fields.add_uint64(Field::requested, *refusal.requested);
    fields.add_uint64(Field::growth, refusal.growth);
    fields.add_uint32(Field::site, refusal.site);
    fields.add_uint32(Field::tensor, refusal.tensor);
    fields.add_uint32(Field::lane, refusal.lane);
    fields.add_uint32(Field::thread, refusal.thread);
    fields.add_text(Field::call, refusal.call);
    fields.add_uint32(Field::error, refusal.error);
    if (!name.empty()) fields.add_text(Field::error_name, name);
    fields.add_bool(Field::inside_pool, refusal.inside_pool);
    fields.add_uint64(Field::limit, refusal.limit);
    if (refusal.harmless) fields.add_bool(Field::harmless, true);
  });
  const Uncancellable uncancellable;
  if (thorough) write_now();
}

}  // namespace whyoom::recorder
