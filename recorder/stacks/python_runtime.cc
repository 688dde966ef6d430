#include "recorder/stacks/python_runtime.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <set>
#include <thread>

#include "recorder/session/definitions.h"
#include "recorder/session/loader.h"
#include "recorder/session/session.h"
#include "recorder/stacks/peek.h"
#include "trace_format/hash_map.h"

namespace whyoom::recorder {

constinit std::atomic<uint32_t> python_code_epoch{0};

namespace {

using Object = void*;

struct Interpreter : PythonRuntime {
  int (*is_initialised)();
  int (*add_pending_call)(int (*)(void*), void*);
  // These need the GIL.
  Object (*import_module)(const char*);
  Object (*new_function)(void*, Object, Object);
  Object (*call_method)(Object, const char*, const char*, ...);
  Object (*sys_attribute)(const char*);
  Object (*exception_context)(Object);
  Object (*from_long)(long);
  void (*release)(Object);
  void (*clear_error)();
};

struct Shared {
  std::mutex mutex;
  WordMap<uint32_t> code_ids;
  std::set<std::atomic<bool>*> walking;
};

constinit std::atomic<const Interpreter*> interpreter{nullptr};
constinit std::atomic<void (*)(Object)> real_code_dealloc{nullptr};
constinit std::atomic<pthread_t> finalising_thread{};

Shared& shared() {
  static auto& instance = *new Shared;
  return instance;
}

void append_utf8(std::string& text, uint32_t character) {
  // Python keeps a path's undecodable bytes as lone surrogates.
  const bool raw_byte = character >= 0xdc80 && character <= 0xdcff;
  const int trailing = raw_byte ? 0 : (character > 0x7f) + (character > 0x7ff) + (character > 0xffff);
  text += static_cast<char>(trailing == 0 ? character : 0xff80 >> trailing | character >> 6 * trailing);
  for (int shift = 6 * (trailing - 1); shift >= 0; shift -= 6)
    text += static_cast<char>(0x80 | (character >> shift & 63));
}

// PyUnicode_AsUTF8 would allocate, which needs the GIL.
std::string read_string(const PythonLayout& at, uint64_t object) {
  constexpr uint64_t kLongest = 4096;
  const uint32_t flags = peek<uint32_t>(object + at.object_header + 16) >> at.string_kind_bit;
  const uint32_t width = flags & 7;
  const bool compact = (flags & 8) != 0;
  const bool ascii = (flags & 16) != 0;
  const uint64_t data = compact ? object + (ascii ? at.string_ascii_data : at.string_compact_data)
                                : peek(object + at.string_compact_data);
  const uint64_t length = data == 0 || width > 4 ? 0 : std::min(peek(object + at.object_header), kLongest);
  std::string text;
  for (uint64_t index = 0; index < length; ++index) {
    uint32_t character = 0;
    std::memcpy(&character, reinterpret_cast<const void*>(data + index * width), width);
    append_utf8(text, character);
  }
  return text;
}

void on_code_dealloc(Object code) {
  if (state != State::kStopped) {
    const std::lock_guard lock(shared().mutex);
    if (shared().code_ids.erase(reinterpret_cast<uint64_t>(code)) != 0) ++python_code_epoch;
  }
  real_code_dealloc.load()(code);
}

// Only the types: messages are the job's data.
std::vector<std::string> uncaught_exception_types(const Interpreter& python) {
  constexpr size_t kLongestChain = 16;
  constexpr uint64_t kBaseExceptionFlag = uint64_t{1} << 30;
  const int header = python.at.object_header;
  std::vector<std::string> types;
  for (Object error = python.sys_attribute("last_value"); error != nullptr && types.size() < kLongestChain;) {
    const uint64_t type = peek(reinterpret_cast<uint64_t>(error) + header - 8);
    if ((peek(type + header + 152) & kBaseExceptionFlag) == 0) break;  // tp_flags
    types.emplace_back(peek<const char*>(type + header + 8));          // tp_name
    error = python.exception_context(error);
    python.release(error);  // the exception before it still holds it
  }
  return types;
}

Object on_python_exit(Object /*self*/, Object /*arguments*/) {
  const Interpreter& python = *interpreter;
  guarded([&] { note_teardown(uncaught_exception_types(python)); });
  if (state != State::kStopped) PythonWalker::close_all();
  return python.from_long(0);
}

// The main thread runs this with the GIL.
int register_exit_callback(void* /*unused*/) {
  constexpr int kNoArguments = 4;
  static constinit struct {
    const char* name;
    Object (*function)(Object, Object);
    int flags;
    const char* documentation;
  } method{"whyoom_exit", on_python_exit, kNoArguments, nullptr};
  const Interpreter& python = *interpreter;
  Object module = python.import_module("atexit");
  Object function = module != nullptr ? python.new_function(&method, nullptr, nullptr) : nullptr;
  Object result = function != nullptr ? python.call_method(module, "register", "O", function) : nullptr;
  if (result == nullptr) python.clear_error();
  for (Object object : {result, function, module}) python.release(object);
  return 0;
}

std::string bind_interpreter(void* library) {
  const char* (*version)() = nullptr;
  if (!bind(version, library, "Py_GetVersion")) return {};
  const std::string_view description = version();
  const std::string number(description.substr(0, description.find(' ')));
  const char* runtime = nullptr;
  void* debug_counter = nullptr;
  const bool free_threaded =
      bind(runtime, library, "_PyRuntime") && std::memcmp(runtime, "xdebugpy", 8) == 0 && runtime[16] != 0;

  Interpreter python{};
  python.at = python_layout(number.starts_with("3.") ? std::strtol(&number[2], nullptr, 10) : 0, free_threaded);
  if (bind(debug_counter, library, "_Py_NegativeRefcount")) return "this is a debug build of Python " + number;
  const bool complete = bind(python.code_type, library, "PyCode_Type") &&
                        bind(python.thread_state, library, "PyGILState_GetThisThreadState") &&
                        bind(python.is_initialised, library, "Py_IsInitialized") &&
                        bind(python.add_pending_call, library, "Py_AddPendingCall") &&
                        bind(python.import_module, library, "PyImport_ImportModule") &&
                        bind(python.new_function, library, "PyCFunction_NewEx") &&
                        bind(python.call_method, library, "PyObject_CallMethod") &&
                        bind(python.sys_attribute, library, "PySys_GetObject") &&
                        bind(python.exception_context, library, "PyException_GetContext") &&
                        bind(python.from_long, library, "PyLong_FromLong") &&
                        bind(python.release, library, "Py_DecRef") && bind(python.clear_error, library, "PyErr_Clear");
  if (python.at.minor == 0 || !complete) return "Python " + number + " is not supported";
  interpreter = new Interpreter(python);
  return {};
}

}  // namespace

void* python_library() {
  if (own_dlsym(RTLD_DEFAULT, "Py_GetVersion") != nullptr) return dlopen(nullptr, RTLD_LAZY);
  Dl_info embedded{};
  void* function = find_definition("Py_GetVersion");
  return function != nullptr && dladdr(function, &embedded) != 0 ? loaded_library(embedded.dli_fname) : nullptr;
}

std::string find_python() {
  std::string problem = bind_interpreter(python_library());
  clear_loader_error();
  return problem;
}

const PythonRuntime* python_runtime() { return interpreter.load(std::memory_order_acquire); }

void hook_python() {
  const Interpreter* python = interpreter;
  if (python == nullptr || real_code_dealloc != nullptr) return;
  auto* tp_dealloc = reinterpret_cast<void (**)(Object)>(python->code_type + python->at.object_header + 32);
  real_code_dealloc = *tp_dealloc;
  __atomic_store_n(tp_dealloc, &on_code_dealloc, __ATOMIC_RELEASE);
}

uint32_t python_code_id(uint64_t code) {
  constexpr uint64_t kLongestTable = 1 << 20;
  const Interpreter& python = *interpreter;
  // Here, because a frame proves that the interpreter is up.
  static constinit std::atomic<bool> asked{false};
  if (!asked.exchange(true) && python.add_pending_call(register_exit_callback, nullptr) != 0) asked = false;

  const std::lock_guard lock(shared().mutex);
  uint32_t& id = shared().code_ids[code];
  if (id != 0) return id;
  const PythonLayout& at = python.at;
  const uint64_t table = peek(code + at.code_line_table);
  return id = define(wire::Note::python_code, [&](Fields& fields) {
           fields.add_text(wire::PythonCode::file, read_string(at, peek(code + at.code_file)));
           fields.add_text(wire::PythonCode::name, read_string(at, peek(code + at.code_name)));
           fields.add_int32(wire::PythonCode::first_line, peek<int>(code + at.code_first_line));
           fields.add_bytes(wire::PythonCode::line_table, reinterpret_cast<const char*>(table + at.object_header + 16),
                            std::min(peek(table + at.object_header), kLongestTable));
           fields.add_uint32(wire::PythonCode::python_minor, at.minor);
         });
}

PythonWalker::PythonWalker() {
  const std::lock_guard lock(shared().mutex);
  shared().walking.insert(&walking_);
}

PythonWalker::~PythonWalker() {          // NOLINT(bugprone-exception-escape): the constructor made what is shared
  if (state == State::kStopped) return;  // after a fork, a thread that is gone may hold the lock
  const std::lock_guard lock(shared().mutex);
  shared().walking.erase(&walking_);
}

// The thread that finalises is safe from itself, and may still run other exit callbacks.
bool PythonWalker::may_walk_after_close() {
  return pthread_equal(pthread_self(), finalising_thread) != 0 && interpreter.load()->is_initialised() != 0;
}

void PythonWalker::close_all() {
  finalising_thread = pthread_self();
  closed = true;
  for (int waited_ms = 0; waited_ms < 1000 && state != State::kStopped; ++waited_ms) {
    std::unique_lock lock(shared().mutex);
    if (std::ranges::none_of(shared().walking, [](const auto* walking) { return walking->load(); })) return;
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace whyoom::recorder
