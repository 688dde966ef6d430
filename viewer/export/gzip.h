#pragma once

#include <string>
#include <string_view>

namespace whyoom {

std::string gzip(std::string_view bytes);

}  // namespace whyoom
