// A backward pass runs on the engine's threads, which have no Python stack. Each pass remembers who asked for it.
#include <array>

#include "interpose/export.h"
#include "interpose/pools/pytorch/hooks.h"
#include "interpose/pools/pytorch/modules.h"
#include "recorder/session/session.h"
#include "recorder/session/thread.h"

namespace whyoom::interpose::pytorch {
namespace {

using recorder::Caller;

constexpr uintptr_t kLargestTask = 2048;

struct Pass {
  std::atomic<bool> taken = false;
  std::atomic<uintptr_t> task = 0;  // set last
  std::atomic<uint32_t> own_thread = 0;
  alignas(8) std::atomic<Caller> caller = Caller{};
  alignas(8) std::atomic<Caller> outer_origin = Caller{};  // for a pass that another pass started
};

constinit std::array<Pass, 256> passes{};
constinit std::atomic<int> running{0};
constinit std::atomic<size_t> slots_in_use{0};
Handle (*real_execute)(void*, const uintptr_t&, Word, Word) = nullptr;
// The address of a member of the task that this thread is working on, or 0.
uintptr_t (*inside_current_task)() = nullptr;

Caller find_pass() {
  const uintptr_t member = running.load(std::memory_order_relaxed) != 0 ? inside_current_task() : 0;
  if (member == 0) return {};
  const Pass* nearest = nullptr;
  uintptr_t distance = kLargestTask;
  for (const Pass& pass : std::span(passes).first(slots_in_use)) {
    if (const uintptr_t offset = member - pass.task; offset < distance) {
      distance = offset;
      nearest = &pass;
    }
  }
  if (nearest == nullptr) return {};
  // The thread that asked has the call on its own stack.
  return nearest->own_thread == recorder::this_thread().id() ? nearest->outer_origin : nearest->caller;
}

Caller find_origin_with_modules() {
  const Caller pass = find_pass();
  const uint32_t site = module_origin(pass.site != 0);
  return {site != 0 ? site : pass.site, pass.thread};
}

Pass* begin_pass(uintptr_t task) {
  const Caller caller = recorder::this_thread().capture_caller();
  for (size_t index = 0; index < passes.size(); ++index) {
    Pass& pass = passes[index];
    if (pass.taken.exchange(true)) continue;
    pass.caller = caller;
    pass.outer_origin = find_pass();
    pass.own_thread = recorder::this_thread().id();
    pass.task = task;
    for (size_t used = slots_in_use; used <= index && !slots_in_use.compare_exchange_weak(used, index + 1);) {
    }
    ++running;
    return &pass;
  }
  return nullptr;
}

// `task` is a shared_ptr, whose first word is its object.
Handle on_execute(void* engine, const uintptr_t& task, Word root, Word inputs) {
  struct Running {
    Pass* pass = nullptr;
    ~Running() {
      if (pass == nullptr) return;
      --running;
      pass->task = 0;
      pass->taken = false;
    }
  } scope;
  recorder::guarded([&] { scope.pass = begin_pass(task); });
  return real_execute(engine, task, root, inputs);
}

}  // namespace

bool hook_autograd() {
  const LoadedLibrary torch_python("libtorch_python.so");
  inside_current_task = torch_python.symbol<uintptr_t (*)()>("_ZN5torch8autograd32get_current_graph_task_exec_infoEv");
  if (inside_current_task == nullptr) return false;
  // The root is a shared_ptr, and in later versions an intrusive_ptr.
  const std::string name = "_ZN5torch8autograd6Engine23execute_with_graph_taskERKSt10shared_ptrINS0_9GraphTaskEE";
  for (const char* rest : {"S2_INS0_4NodeEEONS0_11InputBufferE",
                           "N3c1013intrusive_ptrINS0_4NodeENS7_6detail34intrusive_target_default_null_typeIS9_EEEEONS0_"
                           "11InputBufferE"}) {
    if (!torch_python.redirect_import(name + rest, on_execute, real_execute)) continue;
    const char* wanted = getenv("WHYOOM_MODULES");
    const bool with_modules = wanted != nullptr && std::string_view(wanted) == "1";
    const bool hooked =
        with_modules && hook_modules(std::string_view(rest).find("intrusive") != std::string_view::npos);
    if (with_modules && !hooked) recorder::warn("Modules are not named: this PyTorch's op callbacks are not known.");
    recorder::set_origin_source(hooked ? find_origin_with_modules : find_pass);
    return true;
  }
  return false;
}

}  // namespace whyoom::interpose::pytorch
