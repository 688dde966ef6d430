// Text that stands for a stack, a module or a library that is not known. Readers of traces and of JSON compare it.
#pragma once

namespace whyoom {

inline constexpr char kNoPythonStack[] = "no Python stack";
inline constexpr char kUnknownModule[] = "[native]";  // of a native frame that was imported as text
inline constexpr char kGeneratedModule[] = "[generated code]";
inline constexpr char kUnknownLibrary[] = "unknown code";

}  // namespace whyoom
