#include "interpose/pools/pytorch/request.h"

namespace whyoom::interpose::pytorch {

void Request::record_failure() {
  recorder::guarded([&] {
    recorder::Refusal refusal = refusal_of(*this);
    describe_(refusal);
    if (refusal.heap != 0) recorder::record_refusal(refusal);
  });
}

}  // namespace whyoom::interpose::pytorch
