#pragma once

#include <filesystem>

namespace whyoom::cli {

// Of the libwhyoom.so that was installed with this program.
std::filesystem::path library_path();

}  // namespace whyoom::cli
