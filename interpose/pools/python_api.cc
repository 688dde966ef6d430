#include "interpose/pools/python_api.h"

#include <array>
#include <atomic>
#include <utility>

#include "recorder/session/loader.h"
#include "recorder/stacks/peek.h"
#include "recorder/stacks/python_runtime.h"

namespace whyoom::interpose::python {
namespace {

using recorder::peek;

constinit std::atomic<const Api*> bound{nullptr};

const Api& api() { return *bound.load(std::memory_order_acquire); }

Object interned(const char* literal) {
  struct Name {
    std::atomic<const char*> literal;
    std::atomic<Object> object;
  };
  static constinit std::array<Name, 64> names{};
  for (Name& name : names) {
    const char* found = name.literal.load(std::memory_order_relaxed);
    if (found == nullptr && name.literal.compare_exchange_strong(found, literal)) found = literal;
    if (found != literal) continue;
    if (name.object == nullptr) name.object = api().intern(literal);
    return name.object;
  }
  return nullptr;
}

}  // namespace

const Api* find_api() {
  if (bound != nullptr) return bound;
  void* library = recorder::python_library();
  const auto find = [&](auto& pointer, const char* name) { return recorder::bind(pointer, library, name); };
  Api found{};
  uint64_t object_type = 0;
  uint64_t type_type = 0;
  const bool complete =
      find(found.holds_gil, "PyGILState_Check") && find(found.take_gil, "PyGILState_Ensure") &&
      find(found.give_gil, "PyGILState_Release") && find(found.modules, "PyImport_GetModuleDict") &&
      find(found.dictionary_item, "PyDict_GetItemString") && find(found.dictionary_next, "PyDict_Next") &&
      find(found.tuple_item, "PyTuple_GetItem") && find(found.get_attribute, "PyObject_GetAttr") &&
      find(found.intern, "PyUnicode_InternFromString") && find(found.call, "PyObject_CallObject") &&
      find(found.new_function, "PyCFunction_NewEx") && find(found.new_weak_reference, "PyWeakref_NewRef") &&
      find(found.to_index, "PyNumber_Index") && find(found.from_long, "PyLong_FromLong") &&
      find(found.to_unsigned, "PyLong_AsUnsignedLongLong") && find(found.to_text, "PyUnicode_AsUTF8") &&
      find(found.pending_error, "PyErr_Occurred") && find(found.fetch_error, "PyErr_Fetch") &&
      find(found.restore_error, "PyErr_Restore") && find(found.release, "Py_DecRef") &&
      find(object_type, "PyBaseObject_Type") && find(type_type, "PyType_Type");
  recorder::clear_loader_error();
  // An object's header ends with its type.
  for (int header = 16; complete && header <= 32; header += 16) {
    if (peek(object_type + header - 8) != type_type) continue;
    found.object_header = header;
    return bound = new Api(found);
  }
  return nullptr;
}

Reference::~Reference() {
  if (object_ != nullptr) api().release(object_);
}

Object Reference::release() { return std::exchange(object_, nullptr); }

Reference Reference::attribute(const char* literal) const { return python::attribute(object_, literal); }

// Python must not be entered with an exception set.
static Reference checked(Object result) {
  if (result == nullptr) api().restore_error(nullptr, nullptr, nullptr);
  return Reference(result);
}

Reference Reference::call() const { return object_ != nullptr ? checked(api().call(object_, nullptr)) : Reference(); }

std::optional<uint64_t> Reference::number() const {
  if (object_ == nullptr) return std::nullopt;
  const uint64_t value = api().to_unsigned(object_);
  if (value != UINT64_MAX) return value;
  checked(nullptr);
  return std::nullopt;
}

std::string Reference::text() const {
  const char* text = object_ != nullptr ? api().to_text(object_) : "";
  if (text == nullptr) checked(nullptr);
  return text != nullptr ? text : "";
}

Reference attribute(Object object, const char* literal) {
  Object name = object != nullptr ? interned(literal) : nullptr;
  return name != nullptr ? checked(api().get_attribute(object, name)) : Reference();
}

Object loaded_module(const char* name) { return api().dictionary_item(api().modules(), name); }

const char* type_name(Object type) {
  return peek<const char*>(reinterpret_cast<uint64_t>(type) + api().object_header + 8);
}

Object type_of(Object object) { return peek<Object>(reinterpret_cast<uint64_t>(object) + api().object_header - 8); }

OwnErrors::OwnErrors() { api().fetch_error(&type_, &value_, &traceback_); }

OwnErrors::~OwnErrors() { api().restore_error(type_, value_, traceback_); }

}  // namespace whyoom::interpose::python
