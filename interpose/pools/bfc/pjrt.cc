// JAX runs a compiled function through PJRT, a table of C functions to which releases only ever append.
#include "interpose/loader/patch.h"
#include "interpose/pools/bfc/hooks.h"
#include "interpose/pools/bfc/runs.h"
#include "recorder/session/session.h"

namespace whyoom::interpose::bfc {
namespace {

// Each function takes a struct that starts with its size, an extension and a subject, and returns an error or null.
struct Arguments {
  size_t size;
  void* extension;
  void* subject;
  void* answer;
  size_t answer_size;
};
using Function = void*(Arguments*);

struct Api {
  size_t size;
  void* extension;
  size_t version_size;
  void* version_extension;
  int major_version;
  int minor_version;
  Function* functions[56];
};
enum Index { kDestroyError = 0, kDestroyExecutable = 40, kExecutableName = 41, kGetExecutable = 51, kExecute = 55 };

constinit Api* api = nullptr;
constinit Function* real_execute = nullptr;

std::optional<Arguments> call(Index index, void* subject) {
  Arguments arguments{sizeof arguments, nullptr, subject, nullptr, 0};
  void* error = api->functions[index](&arguments);
  if (error == nullptr) return arguments;
  arguments.subject = error;
  api->functions[kDestroyError](&arguments);
  return std::nullopt;
}

std::string name_of(void* loaded_executable) {
  const std::optional<Arguments> executable = call(kGetExecutable, loaded_executable);
  if (!executable) return {};
  const std::optional<Arguments> answer = call(kExecutableName, executable->answer);
  std::string name = answer ? std::string(static_cast<const char*>(answer->answer), answer->answer_size) : "";
  call(kDestroyExecutable, executable->answer);
  return name.starts_with("jit_") ? name.substr(4) : name;
}

void* on_execute(Arguments* arguments) {
  std::string name;
  recorder::guarded([&] { name = name_of(arguments->subject); });
  const Run run(jax, name);
  return real_execute(arguments);
}

}  // namespace

void hook_pjrt_plugin(const std::string& path) {
  constexpr int kOldestMinorVersion = 40;
  const auto get_api = LoadedLibrary(path.c_str()).symbol<Api* (*)()>("GetPjrtApi");
  Api* found = api == nullptr && get_api != nullptr ? get_api() : nullptr;
  if (found == nullptr) return;
  if (found->size < sizeof(Api) || found->major_version != 0 || found->minor_version < kOldestMinorVersion) {
    return recorder::warn("The names of jitted functions are missing: this version of PJRT is not known.");
  }
  api = found;
  redirect_slot(reinterpret_cast<void**>(&api->functions[kExecute]), on_execute, real_execute);
}

}  // namespace whyoom::interpose::bfc
