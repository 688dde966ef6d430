#pragma once

#include <cstdint>

namespace whyoom {

// What an input lacks. Whatever depends on that asks here.
struct Coverage {
  bool recorded = false;     // whyoom was in the job, whatever has been joined to its trace since
  bool one_moment = false;   // there is no history, so times and peaks mean nothing
  bool starts_late = false;  // an earlier peak or refusal would not show
  bool thinned = false;      // the oldest events are gone
  bool ends_early = false;
  uint64_t lost_events = 0;
  bool pool_hidden = false;  // a framework keeps a pool that is not followed

  bool has_every_event() const { return !one_moment && !starts_late && !thinned && lost_events == 0; }
};

}  // namespace whyoom
