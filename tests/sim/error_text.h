#pragma once

namespace sim {

// The driver and the runtime share these codes and their wording, which frameworks copy into their own messages.
inline const char* ErrorText(int error, const char* otherwise) {
  switch (error) {
    case 0:
      return "no error";
    case 1:
      return "invalid argument";
    case 2:
      return "out of memory";
    case 3:
      return "initialization error";
    case 100:
      return "no CUDA-capable device is detected";
    case 101:
      return "invalid device ordinal";
    case 801:
      return "operation not supported";
    case 999:
      return "unknown error";
    default:
      return otherwise;
  }
}

}  // namespace sim
