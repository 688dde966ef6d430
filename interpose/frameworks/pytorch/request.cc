#include "interpose/frameworks/pytorch/request.h"

namespace whyoom::interpose::pytorch {

recorder::Refusal refusal_of(const recorder::PoolRequest& request) {
  recorder::Refusal refusal = request.driver_refusal.value_or(recorder::Refusal{.growth = request.bytes});
  refusal.requested = request.bytes;
  refusal.site = request.caller.site;
  refusal.thread = request.caller.thread;
  refusal.tensor = recorder::this_thread().tensor_id(request.bytes);
  refusal.inside_pool = false;
  return refusal;
}

void Request::record_failure() {
  recorder::guarded([&] {
    recorder::Refusal refusal = refusal_of(*this);
    describe_(refusal);
    if (refusal.heap != 0) recorder::record_refusal(refusal);
  });
}

}  // namespace whyoom::interpose::pytorch
