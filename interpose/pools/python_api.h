// The part of Python's stable interface that hooks use. Unlike a stack walk, all of it needs the GIL.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace whyoom::interpose::python {

using Object = void*;

// PyMethodDef.
struct Method {
  static constexpr int kTuple = 1, kNoArguments = 4, kOneArgument = 8, kVector = 0x80;

  const char* name;
  void* function;
  int flags;
  const char* documentation;
};

struct Api {
  int (*holds_gil)();
  int (*take_gil)();
  void (*give_gil)(int);
  Object (*modules)();
  Object (*dictionary_item)(Object, const char*);
  int (*dictionary_next)(Object, int64_t*, Object*, Object*);
  Object (*tuple_item)(Object, int64_t);
  Object (*get_attribute)(Object, Object);
  Object (*intern)(const char*);
  Object (*call)(Object, Object);
  Object (*new_function)(Method*, Object, Object);
  Object (*new_weak_reference)(Object, Object);
  Object (*to_index)(Object);
  Object (*from_long)(long);
  uint64_t (*to_unsigned)(Object);
  const char* (*to_text)(Object);
  Object (*pending_error)();
  void (*fetch_error)(Object*, Object*, Object*);
  void (*restore_error)(Object, Object, Object);
  void (*release)(Object);
  int object_header;
};

// Null where the process has no Python that is known. This one needs no GIL, but asks the loader.
const Api* find_api();

// An owned reference. Whatever fails gives an empty one, and so does anything asked of that.
class Reference {
 public:
  explicit Reference(Object owned = nullptr) : object_(owned) {}
  Reference(Reference&& other) noexcept : object_(other.release()) {}
  ~Reference();

  explicit operator bool() const { return object_ != nullptr; }
  Object get() const { return object_; }
  Object release();

  Reference attribute(const char* literal) const;
  Reference call() const;
  std::optional<uint64_t> number() const;
  std::string text() const;

 private:
  Object object_;
};

// `literal`'s address stands for it.
Reference attribute(Object object, const char* literal);
// Borrowed, and null unless it has been imported.
Object loaded_module(const char* name);
const char* type_name(Object type);
Object type_of(Object object);

// Keeps the job's pending exception out of the way, and whyoom's own failures away from the job.
class OwnErrors {
 public:
  OwnErrors();
  ~OwnErrors();
  OwnErrors(const OwnErrors&) = delete;
  OwnErrors& operator=(const OwnErrors&) = delete;

  Object jobs_type() const { return type_; }

 private:
  Object type_ = nullptr;
  Object value_ = nullptr;
  Object traceback_ = nullptr;
};

}  // namespace whyoom::interpose::python
