// PyTorch's op and autograd node, read from the names in a stack, so that the job pays nothing for them.
#pragma once

#include "analyzer/report.h"

namespace whyoom {

// The op that Python or an autograd node called, such as "aten::linear".
std::string find_op(const std::vector<Frame>& stack);
// Such as "MmBackward0".
std::string find_autograd_node(const std::vector<Frame>& stack);

}  // namespace whyoom
