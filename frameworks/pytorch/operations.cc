// The op and the autograd node, read from the names in a stack, so that the job pays nothing for them.

#include <algorithm>
#include <cctype>

#include "frameworks/pytorch/pytorch.h"

namespace whyoom::frameworks {
namespace {

// The part of `function` between `prefix` and the next "::".
std::string_view name_after(std::string_view function, std::string_view prefix) {
  if (!function.starts_with(prefix)) return {};
  function.remove_prefix(prefix.size());
  return function.substr(0, function.find("::"));
}

// An op's C++ name is its own and its overload's, joined by an underscore.
std::string_view without_overload(std::string_view name) {
  const auto* capital = std::ranges::find_if(name, [](unsigned char letter) { return std::isupper(letter) != 0; });
  if (capital != name.end()) return name.substr(0, name.substr(0, capital - name.begin()).rfind('_'));
  for (const std::string_view overload :
       {"_memory_format", "_dtype_layout", "_dtype", "_device", "_other", "_dim", "_int", "_out", "_low", "_generator",
        "_start_step", "_start", "_self", "_vec"}) {
    if (name.ends_with(overload)) return name.substr(0, name.size() - overload.size());
  }
  return name;
}

std::string_view node_in(std::string_view function) {
  std::string_view node = name_after(function, "torch::autograd::generated::");
  if (node.empty() && function.ends_with("::apply")) node = name_after(function, "torch::autograd::");
  if (node.empty() || std::isupper(static_cast<unsigned char>(node.front())) == 0) return {};
  return node.substr(0, node.find("_apply_functional"));
}

std::string find_op(const std::vector<Frame>& stack) {
  std::string_view outermost;
  std::string_view kernel;  // all that an op leaves when it is called through torch.ops
  for (const Frame& frame : stack) {
    if (frame.is_python() || !node_in(frame.function).empty()) break;
    if (const std::string_view name = name_after(frame.function, "at::_ops::"); !name.empty()) outermost = name;
    if (const std::string_view name = name_after(frame.function, "at::meta::structured_"); !name.empty()) kernel = name;
  }
  if (outermost.empty()) outermost = kernel;
  return outermost.empty() ? "" : "aten::" + std::string(without_overload(without_overload(outermost)));
}

std::string find_autograd_node(const std::vector<Frame>& stack) {
  for (const Frame& frame : stack) {
    if (const std::string_view node = node_in(frame.function); !node.empty()) return std::string(node);
  }
  return {};
}

}  // namespace

void read_torch_op(Attribution& where) {
  if (!where.op_is_named) where.op = find_op(where.stack);
  where.autograd_node = find_autograd_node(where.stack);
}

}  // namespace whyoom::frameworks
