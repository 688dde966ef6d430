// What TensorFlow knows about a request and its allocator does not: the tensor, the op, and the run.
#include <algorithm>
#include <cstring>

#include "interpose/export.h"
#include "interpose/loader/patch.h"
#include "interpose/pools/bfc/hooks.h"
#include "interpose/pools/bfc/runs.h"
#include "interpose/pools/bfc/tensor_shape.h"
#include "recorder/session/loader.h"
#include "recorder/session/session.h"

namespace whyoom::interpose::bfc {
namespace {

using recorder::ScopedSlot;

// The destructor makes the compiler return it through a hidden pointer.
struct Status {
  void* state;
  ~Status() {}  // NOLINT(modernize-use-equals-default)
};

// The start of OpKernelContext::Params before TensorFlow 2.2.
struct OldParameters {
  uint64_t step;
  const void* kernel;
};

constinit struct {
  void (*make_tensor)(void*, void*, int, const void*);
  void (*make_tensor_with_attributes)(void*, void*, int, const void*, const void*);
  Status (*allocate_tensor)(const Word*, int, const void*, void*, Word, const void*);
  void* (*allocate_elementwise)(void*, size_t, size_t, int, int, void*);
  void (*execute)(void*, void*, void*, void*);
  void (*run_session)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);
  void (*run_callable)(Word, Word, Word, Word, Word, Word);
} real{};

// Each release has one of the first three.
constinit struct {
  std::atomic<const Word* (*)()> annotation;
  std::atomic<void*> annotation_library;
  std::atomic<const char* const& (*)(const void*)> kernel_name;  // both ABIs' strings start with their text
  std::atomic<const char* (*)(void*, void*)> eager_op_name;
  std::atomic<int (*)(void*)> input_count;
  std::atomic<const void* (*)(void*, int)> input;  // a Tensor starts with its shape
  std::atomic<int (*)(void*, int)> output_type;
} ask{};

constexpr char kAnnotationVariable[] = "_ZN10tensorflow27ScopedMemoryDebugAnnotation11annotation_E";
[[gnu::tls_model("initial-exec")]] constinit thread_local const Word* annotation_variable = nullptr;
[[gnu::tls_model("initial-exec")]] constinit thread_local const OldParameters* old_parameters = nullptr;

void on_make_tensor(void* tensor, void* allocator, int dtype, const void* shape) {
  const TensorDescription description(dtype, shape);
  const ScopedSlot slot(recorder::thread_slots.tensor, description.get());
  real.make_tensor(tensor, allocator, dtype, shape);
}

void on_make_tensor_with_attributes(void* tensor, void* allocator, int dtype, const void* shape, const void* extra) {
  const TensorDescription description(dtype, shape);
  const ScopedSlot slot(recorder::thread_slots.tensor, description.get());
  real.make_tensor_with_attributes(tensor, allocator, dtype, shape, extra);
}

// Generated kernels make the tensor afterwards. Its shape is the broadcast of their inputs', so it is known if an input
// has the highest rank and as many elements.
const void* broadcast_shape(void* context, int64_t elements) {
  const void* found = nullptr;
  int highest_rank = -1;
  for (int index = ask.input_count.load()(context); index-- > 0;) {
    const void* shape = ask.input.load()(context, index);
    if (rank_of(shape) < highest_rank) continue;
    if (rank_of(shape) > highest_rank) found = nullptr;
    highest_rank = rank_of(shape);
    if (elements_of(shape) == elements) found = shape;
  }
  return found;
}

void* on_allocate_elementwise(void* context, size_t elements, size_t element_bytes, int output, int count,
                              void* inputs) {
  std::optional<TensorDescription> description;
  if (const void* shape = output >= 0 ? broadcast_shape(context, static_cast<int64_t>(elements)) : nullptr) {
    description.emplace(ask.output_type.load()(context, output), shape);
  }
  const ScopedSlot slot(recorder::thread_slots.tensor, description ? description->get() : nullptr);
  return real.allocate_elementwise(context, elements, element_bytes, output, count, inputs);
}

Status on_allocate_tensor(const Word* context, int dtype, const void* shape, void* out, Word where, const void* extra) {
  // The parameters follow a status, which is null at first, and in some releases a flag before that.
  static constinit std::atomic<int> word{0};
  if (word == 0) word = context[1] != 0 ? 1 : 2;
  const ScopedSlot slot(old_parameters, reinterpret_cast<const OldParameters*>(context[word]));
  return real.allocate_tensor(context, dtype, shape, out, where, extra);
}

// A tf.function's op is named __inference_NAME_SERIAL. Nothing for an op that is not a function.
std::optional<std::string_view> function_name(std::string_view op) {
  for (const std::string_view prefix : {"__inference_", "__forward_"}) {
    if (op.starts_with(prefix)) return op.substr(0, op.rfind('_')).substr(std::min(prefix.size(), op.rfind('_')));
  }
  return op.ends_with("PartitionedCall") ? std::optional<std::string_view>("") : std::nullopt;
}

void on_execute(void* op, void* results, void* count, void* status) {
  std::optional<Run> run;
  if (const auto name_of = ask.eager_op_name.load(); name_of != nullptr && recorder::recording()) {
    if (const auto function = function_name(name_of(op, status))) run.emplace(tensorflow, *function);
  }
  real.execute(op, results, count, status);
}

void on_run_session(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l) {
  const Run run(tensorflow, {});
  real.run_session(a, b, c, d, e, f, g, h, i, j, k, l);
}

void on_run_callable(Word a, Word b, Word c, Word d, Word e, Word f) {
  const Run run(tensorflow, {});
  real.run_callable(a, b, c, d, e, f);
}

struct Redirection {
  void* hook = nullptr;
  void** real = nullptr;

  Redirection() = default;
  template <class Function>
  Redirection(Function* to, Function*& from)
      : hook(reinterpret_cast<void*>(to)), real(reinterpret_cast<void**>(&from)) {}
};

// Namespaces in the later parts of these names change between releases.
Redirection redirection_for(const char* name) {
  const auto take = [&](std::string_view prefix) {
    const bool matches = strncmp(name, prefix.data(), prefix.size()) == 0;
    if (matches) name += prefix.size();
    return matches;
  };
  if (*name == 'T') {
    if (strcmp(name, "TFE_Execute") == 0) return {on_execute, real.execute};
    if (strcmp(name, "TF_SessionRun") == 0) return {on_run_session, real.run_session};
  }
  if (strcmp(name, "_mlir_ciface_tf_alloc") == 0) {
    const bool possible = ask.input_count != nullptr && ask.input != nullptr && ask.output_type != nullptr;
    return possible ? Redirection(on_allocate_elementwise, real.allocate_elementwise) : Redirection();
  }
  if (!take("_ZN10tensorflow")) return {};
  if (take("21TF_SessionRunCallableEP10TF_Sessionl")) return {on_run_callable, real.run_callable};
  if (take("15OpKernelContext15allocate_tensorENS_8DataTypeE")) {
    const bool needed = ask.kernel_name != nullptr && strstr(name, "AllocationAttributes") != nullptr;
    return needed ? Redirection(on_allocate_tensor, real.allocate_tensor) : Redirection();
  }
  if (!(take("6TensorC1EPN") || take("6TensorC2EPN")) || !(take("3tsl") || take("S_"))) return {};
  if (!take("9AllocatorENS_8DataTypeERKNS_11TensorShapeE")) return {};
  if (*name == 0) return {on_make_tensor, real.make_tensor};
  return std::string_view(name).ends_with("20AllocationAttributesE")
             ? Redirection(on_make_tensor_with_attributes, real.make_tensor_with_attributes)
             : Redirection();
}

template <class Pointer>
bool find(std::atomic<Pointer>& pointer, const LoadedLibrary& library, const char* name) {
  if (pointer == nullptr) pointer = library.symbol<Pointer>(name);
  return pointer != nullptr;
}

void find_op_source(const LoadedLibrary& library) {
  if (find(ask.annotation, library, "_ZN3tsl8profiler27ScopedMemoryDebugAnnotation27ThreadMemoryDebugAnnotationEv") ||
      find(ask.annotation, library,
           "_ZN10tensorflow8profiler27ScopedMemoryDebugAnnotation27ThreadMemoryDebugAnnotationEv")) {
    return;
  }
  if (library.symbol<void*>(kAnnotationVariable) != nullptr) {
    ask.annotation_library = recorder::loaded_library(library.path());
  } else {
    find(ask.kernel_name, library, "_ZNK10tensorflow8OpKernel4nameEv") ||
        find(ask.kernel_name, library, "_ZNK10tensorflow8OpKernel4nameB5cxx11Ev");
  }
}

// It starts with the op's name and the step. The name is a C string, and in later releases a string_view.
RunningOp read_annotation(const Word* words) {
  constexpr Word kLongestName = 4096;
  if (words == nullptr || words[0] == 0) return {};
  if (words[0] > kLongestName) return {reinterpret_cast<const char*>(words[0]), words[1]};
  return {{reinterpret_cast<const char*>(words[1]), words[0]}, words[2]};
}

}  // namespace

void hook_tensorflow_library(const std::string& path) {
  const LoadedLibrary library(path.c_str());
  if (!library) return;
  find_op_source(library);
  find(ask.eager_op_name, library, "TFE_OpGetName");
  // In the first releases that had generated kernels, they passed other arguments.
  if (ask.annotation != nullptr) {
    find(ask.input_count, library, "TF_NumInputs");
    find(ask.input, library, "_ZNK10tensorflow15OpKernelContext5inputEi");
    find(ask.output_type, library, "TF_ExpectedOutputDataType");
  }
  for (const auto& [name, symbol, slot] :
       library.imports([](const char* name) { return redirection_for(name).hook != nullptr; })) {
    const Redirection redirection = redirection_for(name);
    if (*redirection.real == nullptr) *redirection.real = library.symbol<void*>(name);
    if (*redirection.real != nullptr) write_pointer(slot, redirection.hook);
  }
}

RunningOp running_op() {
  if (const auto annotation = ask.annotation.load(std::memory_order_acquire)) return read_annotation(annotation());
  if (void* library = ask.annotation_library) {
    if (annotation_variable == nullptr) recorder::bind(annotation_variable, library, kAnnotationVariable);
    return read_annotation(annotation_variable);
  }
  if (old_parameters == nullptr) return {};
  return {ask.kernel_name.load()(old_parameters->kernel), old_parameters->step};
}

}  // namespace whyoom::interpose::bfc
