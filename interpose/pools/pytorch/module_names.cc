#include "interpose/pools/pytorch/module_names.h"

#include <mutex>
#include <vector>

#include "interpose/pools/python_api.h"
#include "recorder/session/definitions.h"
#include "recorder/session/session.h"
#include "recorder/stacks/peek.h"
#include "recorder/stacks/python_runtime.h"
#include "trace_format/hash_map.h"

namespace whyoom::interpose::pytorch {
namespace {

using python::attribute;
using python::Object;
using python::Reference;
using recorder::peek;

constexpr int kDeepestModule = 64;

struct Names {
  std::mutex mutex;
  WordMap<uint32_t> sites;              // by module object
  WordMap<uint64_t> watched;            // module objects, by the weak reference that reports their end
  std::atomic<uint64_t> call_code = 0;  // of Module._wrapped_call_impl, whose first local is the module
};

Names& names() {
  static auto& instance = *new Names;
  return instance;
}

uint64_t word(Object object) { return reinterpret_cast<uint64_t>(object); }

class Gil {
 public:
  explicit Gil(const python::Api& api) : api_(api), state_(api.take_gil()) {}
  ~Gil() { api_.give_gil(state_); }
  Gil(const Gil&) = delete;
  Gil& operator=(const Gil&) = delete;

 private:
  const python::Api& api_;
  int state_;
};

int first_local_offset(int python_minor) {
  return python_minor >= 14 ? 80 : python_minor >= 11 ? 72 : python_minor == 10 ? 352 : 360;
}

// Calls `visit(module)` from the innermost outwards, until it returns false. A thread's own frames stand still.
template <class Visit>
void for_each_running_module(const recorder::PythonRuntime& python, uint64_t frame, const Visit& visit) {
  constexpr uint64_t kTags = 3;
  const uint64_t call_code = names().call_code;
  for (; frame != 0; frame = peek(frame + python.at.frame_previous)) {
    if ((peek(frame + python.at.frame_code) & ~kTags) != call_code) continue;
    const uint64_t module = peek(frame + first_local_offset(python.at.minor)) & ~kTags;
    if (module != 0 && !visit(reinterpret_cast<Object>(module))) return;
  }
}

Object on_module_death(Object /*self*/, Object weak_reference) {
  const python::Api& api = *python::find_api();
  if (recorder::recording()) {
    const std::lock_guard lock(names().mutex);
    names().sites.erase(names().watched[word(weak_reference)]);
    names().watched.erase(word(weak_reference));
  }
  api.release(weak_reference);
  return api.from_long(0);
}

void remember(const python::Api& api, Object module, const std::string& path) {
  static constinit python::Method method{"whyoom_forget", nullptr, python::Method::kOneArgument, nullptr};
  method.function = reinterpret_cast<void*>(on_module_death);
  const uint32_t label =
      recorder::define(wire::Note::label, [&](Fields& fields) { fields.add_text(wire::Label::module_path, path); });
  const uint32_t site =
      recorder::define(wire::Note::site, [&](Fields& fields) { fields.add_uint32(wire::Site::label, label); });
  {
    const std::lock_guard lock(names().mutex);
    if (!names().sites.insert_or_assign(word(module), site).second) return;
  }
  const Reference callback(api.new_function(&method, nullptr, nullptr));
  Object weak_reference = callback ? api.new_weak_reference(module, callback.get()) : nullptr;
  const std::lock_guard lock(names().mutex);
  names().watched[word(weak_reference)] = word(module);
}

// As named_modules() does, but no Python code may run here: torch.compile would try to compile it.
void name_tree(const python::Api& api, Object module, const std::string& path, int depth, WordMap<bool>& seen) {
  if (depth > kDeepestModule || !seen.emplace(word(module), true).second) return;
  const Reference members = attribute(module, "__dict__");
  Object children = members ? api.dictionary_item(members.get(), "_modules") : nullptr;
  if (children == nullptr) return;
  remember(api, module, path.empty() ? python::type_name(python::type_of(module)) : path);
  Object name = nullptr;
  Object child = nullptr;
  for (int64_t position = 0; api.dictionary_next(children, &position, &name, &child) != 0;) {
    if (const char* text = api.to_text(name))
      name_tree(api, child, path.empty() ? text : path + "." + text, depth + 1, seen);
  }
}

std::optional<uint32_t> known_site(Object module) {
  const std::lock_guard lock(names().mutex);
  const auto found = names().sites.find(word(module));
  return found != names().sites.end() ? std::optional(found->second) : std::nullopt;
}

void find_call_code(const python::Api& api) {
  const Gil gil(api);
  const python::OwnErrors errors;
  Reference code = attribute(python::loaded_module("torch.nn.modules.module"), "Module")
                       .attribute("_wrapped_call_impl")
                       .attribute("__code__");
  names().call_code = code ? word(code.release()) : UINT64_MAX;
}

}  // namespace

uint32_t running_module_site() {
  const recorder::PythonRuntime* python = recorder::python_runtime();
  recorder::PythonWalker walker;
  const uint64_t thread = python != nullptr && walker.begin() ? python->thread_state() : 0;
  uint64_t frame = thread != 0 ? peek(thread + python->at.thread_frame) : 0;
  if (frame != 0 && python->at.cframe_frame != recorder::PythonLayout::kAbsent)
    frame = peek(frame + python->at.cframe_frame);
  const python::Api* api = frame != 0 ? python::find_api() : nullptr;
  if (api == nullptr) return 0;
  if (names().call_code == 0) find_call_code(*api);

  Object innermost = nullptr;
  for_each_running_module(*python, frame, [&](Object module) { return (innermost = module) == nullptr; });
  if (innermost == nullptr) return 0;
  if (const auto site = known_site(innermost)) return *site;

  std::vector<Object> running;
  for_each_running_module(*python, frame, [&](Object module) { return running.emplace_back(module) != nullptr; });
  const Gil gil(*api);
  const python::OwnErrors errors;
  // A module that its caller has not registered is the root of a tree of its own.
  WordMap<bool> seen;
  for (auto module = running.rbegin(); module != running.rend(); ++module) {
    if (!known_site(*module)) name_tree(*api, *module, "", 0, seen);
  }
  if (!known_site(innermost)) remember(*api, innermost, python::type_name(python::type_of(innermost)));
  return known_site(innermost).value_or(0);
}

}  // namespace whyoom::interpose::pytorch
