// The errors that TensorFlow and XLA raise, and what their driver layer prints on the way.
#include <algorithm>
#include <utility>

#include "importers/logs/rules.h"

namespace whyoom::importers::logs {
namespace {

constexpr size_t kMostDimensions = 32;

struct DataType {
  std::string_view printed;
  const char* name;
  uint64_t bytes;
};

constexpr DataType kTypes[] = {
    {"float", "float32", 4}, {"half", "float16", 2},        {"bfloat16", "bfloat16", 2},     {"double", "float64", 8},
    {"bool", "bool", 1},     {"int8", "int8", 1},           {"uint8", "uint8", 1},           {"int16", "int16", 2},
    {"uint16", "uint16", 2}, {"int32", "int32", 4},         {"uint32", "uint32", 4},         {"int64", "int64", 8},
    {"uint64", "uint64", 8}, {"complex64", "complex64", 8}, {"complex128", "complex128", 16}};

const DataType* find_type(std::string printed) {
  for (char& letter : printed) letter = static_cast<char>(std::tolower(letter));
  const auto* found = std::ranges::find(kTypes, printed, &DataType::printed);
  return found != std::end(kTypes) ? found : nullptr;
}

std::optional<Size> size_of(const std::vector<int64_t>& shape, uint64_t element_bytes) {
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(element_bytes, extent, &element_bytes)) return std::nullopt;
  }
  return element_bytes >> 62 == 0 ? std::optional(Size{element_bytes, 0}) : std::nullopt;
}

std::vector<int64_t> parse_shape(const std::string& text) {
  static const Pattern extent(R"((\d{1,18}),?)");
  std::vector<int64_t> shape;
  re2::StringPiece rest(text);
  for (int64_t number = 0; shape.size() < kMostDimensions && RE2::Consume(&rest, extent, &number);)
    shape.push_back(number);
  return shape;
}

// To TensorFlow 1.4 the type is missing, but the size that the pool printed gives it away.
Failure& failure_of_untyped(Findings& findings, const std::vector<int64_t>& shape) {
  if (Failure* same = findings.find([&](const Failure& failure) { return failure.shape == shape; })) return *same;
  for (const uint64_t element_bytes : {4, 2, 8, 1, 16}) {
    const std::optional<Size> size = size_of(shape, element_bytes);
    const auto agrees = [&](const Failure& failure) {
      return size && failure.request && size->agrees_with(*failure.request);
    };
    if (findings.find(agrees) != nullptr) return bfc_failure(findings, size);
  }
  Failure* open =
      findings.find([](const Failure& failure) { return failure.by_bfc && !failure.request && !failure.shape; });
  if (open == nullptr) (open = &findings.begin(Evidence::kPool))->by_bfc = true;
  return *open;
}

void on_tensor(Findings& findings, const Match& match) {
  const std::vector<int64_t> shape = parse_shape(match.text(0));
  const DataType* type = find_type(match.text(1));
  Failure& failure = type != nullptr && size_of(shape, type->bytes)
                         ? bfc_failure(findings, size_of(shape, type->bytes), match.device(2))
                         : failure_of_untyped(findings, shape);
  findings.framework = failure.framework = "tensorflow";
  failure.shape = shape;
  if (type != nullptr) failure.dtype = type->name;
  name_pool(failure, match.text(3));
  findings.raise(failure);
  findings.awaiting_node = &failure;
}

// Only the first node after an error is the one that failed.
void on_node(Findings& findings, const Match& match) {
  const Failure* awaiting = std::exchange(findings.awaiting_node, nullptr);
  Failure* failure = findings.find([&](const Failure& candidate) { return &candidate == awaiting; });
  if (failure == nullptr) return;
  if (failure->op.empty()) failure->op = match.text(0);
  if (match.has(1) && failure->traceback.worth() <= 2)
    failure->traceback = {{{{"", match.text(1), static_cast<uint32_t>(match.bytes(2))}, ""}}, true};
  static const Pattern type(R"(^[^\]]*?\b(?:T|dtype)=DT_([A-Z\d]+)\b)");
  static const Pattern device(R"(^[^\]]*?_device=[^,\]]*/(?:gpu|device:GPU):(\d{1,3}))");
  std::string printed;
  if (RE2::PartialMatch(match.after, type, &printed) && failure->shape && failure->dtype.empty()) {
    const DataType* found = find_type(printed);
    const std::optional<Size> size = found != nullptr ? size_of(*failure->shape, found->bytes) : std::nullopt;
    if (size && (!failure->request || size->agrees_with(*failure->request))) {
      failure->request = size;
      failure->dtype = found->name;
    }
  }
  if (int ordinal = 0; !failure->device && RE2::PartialMatch(match.after, device, &ordinal)) failure->device = ordinal;
}

void on_sizeless_error(Findings& findings, const Match&) {
  Failure& failure = bfc_failure(findings, std::nullopt);
  findings.framework = "tensorflow";
  findings.raise(failure);
  findings.awaiting_node = &failure;
}

Failure& on_xla_error(Findings& findings, std::optional<Size> request, std::optional<int> device) {
  Failure& failure = bfc_failure(findings, request, device);
  if (findings.framework.empty()) findings.framework = "jax";
  findings.raise(failure);
  return failure;
}

void on_growth_refused(Findings& findings, const Match& match) {
  findings.growth_refused = true;
  findings.add_harmless({std::nullopt, match.bytes(0), false});
}

void on_pinned_refused(Findings& findings, const Match& match) {
  Failure* failure =
      findings.find([](const Failure& candidate) { return candidate.evidence == Evidence::kPinnedRetry; });
  if (failure == nullptr) failure = &findings.begin(Evidence::kPinnedRetry);
  failure->device = kHost;
  if (!failure->request) failure->request = match.size(0);
  if (!match.has(1) || failure->error != 0) return;
  failure->call = "cuMemHostAlloc";
  failure->error_name = match.text(1);
  failure->error = contains(failure->error_name, "MEMORY") ? kOutOfMemory : kUnknownError;
}

void hint_jax(Findings& findings, const Match&) { findings.framework = "jax"; }

void hint_tensorflow(Findings& findings, const Match&) {
  if (findings.framework.empty()) findings.framework = "tensorflow";
}

void begin_traceback(Findings& findings, const Match&) { findings.begin_traceback(false); }
void begin_op_stack(Findings& findings, const Match&) { findings.begin_traceback(true); }

#define DRIVER_STATUS "(?:RESOURCE_EXHAUSTED:*)?(?:CUDA_ERROR_OUT_OF_MEMORY)?(?:: out of memory)?"
#define OP_NAME R"(([\w/.-]{1,300}))"

constexpr Rule kXlaRules[] = {
    {"OOM when allocating",
     R"((?:temporary)? tensor (?:with|of) shape \[([\d,\t]*)\](?: and type ([a-z\d\t]+?) on /[\w:/\t]*?)"
     R"((?:GPU:{number}|CPU:\d+)(?: by allocator (\w{0,60}?(?:bfc|cpu)|gpu_async_\d))?)?)",
     on_tensor},
    {"[[{{node", OP_NAME R"(\}\})", on_node},
    {"[[node", OP_NAME R"((?:\(defined at ([^()]{1,300}):{number}\))?)", on_node},
    {"[[Node:", OP_NAME "=", on_node},
    {"bfc[Op:", OP_NAME R"(\])", on_node},
    {"memory[Op:", OP_NAME R"(\])", on_node},
    {"Dst tensor is not initialized", "", on_sizeless_error},
    {"failed to allocate memory", "",
     [](Findings& findings, const Match& match) {
       if (match.after.starts_with('[')) on_sizeless_error(findings, match);
     }},
    {"Out of memory while trying to allocate", R"((?:{size}(?: with allocator (\w{1,60}?) on device {number}\.)?)?)",
     [](Findings& findings, const Match& match) {
       name_pool(on_xla_error(findings, match.size(0), match.device(2)), match.text(1));
     }},
    {"Out of host memory while trying to allocate", "{size}",
     [](Findings& findings, const Match& match) { on_xla_error(findings, match.size(0), kHost); }},
    {"Failed to allocate request for", R"([\d.\t]+\w?i?B \({size}\)(?: on device ordinal (\d{1,2}))?)",
     [](Findings& findings, const Match& match) { on_xla_error(findings, match.size(0), match.device(1)); }},
    {"[executable_name=", R"((\w{1,200})\])",
     [](Findings& findings, const Match& match) {
       for (Failure& failure : findings.burst()) {
         if (failure.function.empty()) failure.function = match.text(0);
       }
     }},
    {"cuMemAllocAsync failed to allocate", R"({size}(?:: CUDA error: out of memory \(CUDA_ERROR_OUT_OF_MEMORY\))?)",
     [](Findings& findings, const Match& match) {
       static const Pattern pool(R"((gpu_async_\d+)$)");
       name_pool(*(findings.current = &bfc_failure(findings, match.size(0))), match.preceding(pool).text(0));
     }},
    {"Free memory/Total memory:", "{number}/{last}",
     [](Findings& findings, const Match& match) {
       if (findings.current == nullptr) return;
       findings.current->stated.set_free_bytes(match.bytes(0));
       findings.current->total = match.bytes(1);
     }},

    {"total allocation:", "{size}",
     [](Findings& findings, const Match& match) { findings.program_bytes = match.bytes(0); }},
    {"by rematerialization; only reduced to", "{size}",
     [](Findings& findings, const Match& match) {
       findings.program_bytes = match.bytes(0);
       findings.add_warning("\"Can't reduce memory use\" is only the compiler's warning that a program may not fit.");
     }},
    {"exceeds the base limit (", R"({number}\))",
     [](Findings& findings, const Match& match) {
       if (findings.banner().limit == 0) findings.banner().limit = match.bytes(0);
     }},

    // The pool tries again with less.
    {"failed to allocate", R"([\d.\t]+\w{0,3} \({size}\) from device:?)" DRIVER_STATUS, on_growth_refused},
    {"Failed to allocate device memory of", R"([\d.\t]+\w{0,3} \({size}\):?)" DRIVER_STATUS, on_growth_refused},
    {"from device: CUDA_ERROR_OUT_OF_MEMORY", "(?:: out of memory)?", on_growth_refused},
    {"failed to alloc",
     "{size} on host(?::(?:INTERNAL:)?(CUDA_ERROR_(?:OUT_OF_MEMORY|UNKNOWN|INVALID_VALUE))(?:: out of memory)?)?",
     on_pinned_refused},
    {"pinned host memory of size:", "{last}", on_pinned_refused},
    {"Failed to allocate",
     R"((?:host memory of)?[\d.\t]+\w{0,3} \({size}\)(?: of (?:pinned )?host memory|:))" DRIVER_STATUS,
     [](Findings& findings, const Match& match) { on_pinned_refused(findings, match); }},

    {"external/org_tensorflow", "", hint_jax},
    {"external/xla/", "", hint_jax},
    {"external/tsl/", "", hint_jax},
    {"XlaRuntimeError", "", hint_jax},
    {"JaxRuntimeError", "", hint_jax},
    {"external/local_", "", hint_tensorflow},
    {"tensorflow.python.", "", [](Findings& findings, const Match&) { findings.framework = "tensorflow"; }},
    {"tensorflow/core", "", hint_tensorflow},
    {"tensorflow/stream_executor", "", hint_tensorflow},
    {"tensorflow stream_executor", "", hint_tensorflow},  // a Windows path

    {"defined at (most recent call last)", "", begin_op_stack},
    {"Original stack trace for", "", begin_op_stack},
    {"Caused by op", "", begin_op_stack},
    {"Traceback (most recent call last)", "", begin_traceback},
};

#undef DRIVER_STATUS
#undef OP_NAME

}  // namespace

std::span<const Rule> xla_rules() { return kXlaRules; }

}  // namespace whyoom::importers::logs
