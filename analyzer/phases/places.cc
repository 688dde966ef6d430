#include "analyzer/phases/places.h"

#include <algorithm>

#include "analyzer/symbols/python_lines.h"

namespace whyoom {
namespace {

constexpr int kMostOrigins = 8;

struct Sign {
  std::string_view file;      // a part of the path
  std::string_view function;  // empty: any
  Role role;
};

// The first that fits a frame counts.
constexpr Sign kSigns[] = {
    {"torch/autograd/", "backward", Role::kBackward},
    {"torch/autograd/", "grad", Role::kBackward},
    {"torch/autograd/", "_engine_run_backward", Role::kBackward},
    {"torch/utils/checkpoint.py", "backward", Role::kBackward},
    {"torch/utils/checkpoint.py", "unpack_hook", Role::kBackward},
    {"eager/backprop.py", "gradient", Role::kBackward},
    {"jax/_src/interpreters/ad.py", "backward_pass", Role::kBackward},
    {"jax/_src/interpreters/ad.py", "backward_pass3", Role::kBackward},
    {"", "backward", Role::kBackward},

    // Lightning and L-BFGS run the whole step inside the optimizer.
    {"", "training_step", Role::kPlain},
    {"", "closure", Role::kPlain},
    {"torch/optim/", "", Role::kOptimizer},
    {"/optimizers/", "", Role::kOptimizer},
    {"/optimizer_v2/", "", Role::kOptimizer},
    {"/optax/", "", Role::kOptimizer},

    {"torch/nn/", "__init__", Role::kWeights},
    {"torch/nn/parameter.py", "", Role::kWeights},
    {"torch/nn/modules/module.py", "_apply", Role::kWeights},
    {"", "from_pretrained", Role::kWeights},
    {"keras/", "add_weight", Role::kWeights},
    {"keras/src/backend/common/variables.py", "__init__", Role::kWeights},
    {"ops/resource_variable_ops.py", "_init_from_args", Role::kWeights},
    {"flax/", "init", Role::kWeights},
    {"flax/", "__init__", Role::kWeights},

    {"torch/nn/modules/module.py", "_call_impl", Role::kModel},
    {"keras/src/layers/", "__call__", Role::kModel},
    {"/engine/base_layer", "__call__", Role::kModel},
    {"flax/", "__call__", Role::kModel},
    {"jax/_src/api.py", "_vjp", Role::kModel},
    {"", "forward", Role::kModel},
};

Role role_of(const PythonCall& call) {
  const auto* sign = std::ranges::find_if(kSigns, [&](const Sign& candidate) {
    return (candidate.function.empty() || candidate.function == call.function) &&
           call.file.find(candidate.file) != std::string_view::npos;
  });
  return sign != std::end(kSigns) ? sign->role : Role::kUnknown;
}

// The innermost sign wins, except that a forward pass repeated for a backward one belongs to that, and an optimizer's
// variables are not the model's.
Role role_of(const std::vector<PythonCall>& calls) {
  Role role = Role::kUnknown;
  for (const PythonCall& call : calls) {
    const Role shown = role_of(call);
    if (shown == Role::kBackward) return shown;
    const bool makes_slots = role == Role::kWeights && shown == Role::kOptimizer;
    if (role == Role::kUnknown || makes_slots) role = shown;
  }
  return role == Role::kUnknown ? Role::kPlain : role;
}

// TensorFlow names the ops of a graph by their scopes.
Role role_of_op(std::string_view op) {
  const auto has = [&](std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](std::string_view part) { return op.find(part) != std::string_view::npos; });
  };
  if (has({"Recv"})) return Role::kUnknown;  // a copy from another device, for any purpose
  if (has({"gradient_tape/", "gradients/"})) return Role::kBackward;
  if (has({"Adam", "adam", "RMSprop", "rmsprop", "Adagrad", "SGD", "Momentum", "ResourceApply"})) {
    return Role::kOptimizer;
  }
  if (has({"/Initializer/", "/Assign"})) return Role::kWeights;
  return Role::kModel;
}

// A call that traces or compiles takes another way through these than the calls after it.
bool is_dispatch(std::string_view file) {
  return file.find("/jax/_src/") != std::string_view::npos ||
         file.find("/tensorflow/python/") != std::string_view::npos;
}

uint64_t hash_text(uint64_t hash, std::string_view text) { return mix_hash(hash, std::hash<std::string_view>()(text)); }

}  // namespace

std::vector<PythonCall> python_calls(const Catalog& catalog, uint32_t site) {
  std::vector<PythonCall> calls;
  for (int depth = 0; site != 0 && depth < kMostOrigins; ++depth) {
    const trace::Site& link = catalog.sites[site];
    const trace::PythonStack& stack = catalog.python_stacks[link.python_stack()];
    for (int index = 0; index < std::min(stack.code_size(), stack.offset_size()); ++index) {
      const trace::PythonCode& code = catalog.python_code[stack.code(index)];
      const uint32_t line = python_line(code.python_minor(), code.first_line(), code.line_table(), stack.offset(index));
      calls.push_back({code.file(), code.name(), line, stack.offset(index)});
    }
    const trace::NamedStack& named = catalog.named_stacks[link.named_stack()];
    const int count = std::min({named.function_size(), named.file_size(), named.line_size(), named.is_native_size()});
    for (int index = 0; index < count; ++index) {
      if (!named.is_native(index)) calls.push_back({named.file(index), named.function(index), named.line(index)});
    }
    site = link.origin();
  }
  return calls;
}

PlacedSite Places::add(uint32_t site) {
  const trace::Site& definition = catalog_->sites[site];
  if (definition.python_stack() == 0 && definition.origin() == 0) return by_site_[site] = describe(site);
  const std::array<uint64_t, 2> key = {uint64_t{definition.python_stack()} << 32 | definition.origin(),
                                       uint64_t{definition.named_stack()} << 32 | definition.label()};
  const auto known = by_python_stack_.find(key);
  return by_site_[site] = known != by_python_stack_.end() ? known->second : by_python_stack_[key] = describe(site);
}

PlacedSite Places::describe(uint32_t site) {
  const trace::Site& definition = catalog_->sites[site];
  const trace::Label& label = catalog_->labels[definition.label()];
  const std::vector<PythonCall> calls = python_calls(*catalog_, site);
  Place place{site, role_of(calls), !label.function().empty()};
  const bool in_graph = !label.op().empty() && (definition.python_stack() == 0 || place.compiled);
  if (in_graph && (place.role == Role::kPlain || place.role == Role::kModel)) {
    place = {site, role_of_op(label.op()), true, true};
  } else if (label.placeholder() == "no Python stack") {
    // In a PyTorch snapshot, only the autograd engine's threads have none.
    place.role = Role::kBackward;
  } else if (!label.placeholder().empty() || (calls.empty() && definition.native_stack() == 0)) {
    place.role = Role::kUnknown;
  }

  uint64_t lines = hash_text(hash_text(calls.empty() ? site : 0, label.op()), label.function());
  lines = mix_hash(mix_hash(lines, definition.origin() != 0 ? 1 : 0), static_cast<uint64_t>(place.role));
  for (const PythonCall& call : calls) {
    if (!is_dispatch(call.file)) lines = mix_hash(hash_text(lines, call.file), call.line);
  }
  const auto [entry, is_new] = by_lines_.try_emplace(lines, places_.size());
  if (is_new) places_.push_back(place);
  return {entry->second, calls.empty() ? 0 : calls.front().offset};
}

}  // namespace whyoom
