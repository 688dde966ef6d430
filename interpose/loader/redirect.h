// Stands in for a library's function as preloading would have, in a job that is already running.
#pragma once

#include <span>

namespace whyoom::interpose {

struct Redirection {
  void* real;
  void* hook;
};

// Later bindings and look-ups then give the hooks, and so do the pointers that other libraries keep in their static
// data. Returns false if some could not be changed. The functions' library must stay loaded.
bool redirect_everywhere(std::span<const Redirection> functions);

}  // namespace whyoom::interpose
