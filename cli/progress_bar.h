#pragma once

namespace whyoom::cli {

// Draws on standard error, if that is a terminal, once the work has taken a second.
void start_progress_bar();
// Leaves the line empty.
void stop_progress_bar();

}  // namespace whyoom::cli
