#include "viewer/wording/names.h"

namespace whyoom {

const char* name_of(Cause cause) {
  switch (cause) {
    case Cause::kNone:
      return "none";
    case Cause::kCapacity:
      return "capacity";
    case Cause::kFragmentation:
      return "fragmentation";
    case Cause::kOtherProcess:
      return "other_process";
    case Cause::kConfiguredLimit:
      return "configured_limit";
    case Cause::kOversizedRequest:
      return "oversized_request";
    case Cause::kOutsideAllocator:
      return "outside_allocator";
    case Cause::kPinnedHost:
      return "pinned_host";
    case Cause::kUndetermined:
      break;
  }
  return "undetermined";
}

const char* name_of(MomentKind moment) {
  switch (moment) {
    case MomentKind::kFailure:
      return "failure";
    case MomentKind::kRefusal:
      return "refusal";
    case MomentKind::kPeak:
      return "peak";
    case MomentKind::kEnd:
      return "end";
    case MomentKind::kTime:
      break;
  }
  return "time";
}

}  // namespace whyoom
