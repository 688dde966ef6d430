#include "recorder/refusal.h"

#include "recorder/devices.h"
#include "recorder/driver.h"
#include "recorder/session.h"

namespace whyoom::recorder {

void record_refusal(const Refusal& refusal) {
  if (!refusal.inside_pool) sample_at_failure(refusal.device);
  const char* error_name = nullptr;
  if (refusal.error != 0) driver().error_name(static_cast<CUresult>(refusal.error), &error_name);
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
    if (error_name != nullptr) fields.add_text(Field::error_name, error_name);
    fields.add_bool(Field::inside_pool, refusal.inside_pool);
    fields.add_uint64(Field::limit, refusal.limit);
    if (refusal.harmless) fields.add_bool(Field::harmless, true);
  });
}

}  // namespace whyoom::recorder
