#pragma once

namespace whyoom {

// Appends the journal of each of this user's dead processes to its trace, and frees that memory. A process that is
// killed, or calls _exit or exec, cannot do so itself. Trouble leaves the journal for a later call.
void salvage_journals() noexcept;

}  // namespace whyoom
