#pragma once

namespace whyoom::interpose {

// For a library that was loaded late. Unwinding must learn of code that goes away.
bool intercept_unloading();

}  // namespace whyoom::interpose
