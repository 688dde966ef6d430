#include "interpose/pools/bfc/runs.h"

#include <array>
#include <map>
#include <mutex>

#include "recorder/session/session.h"

namespace whyoom::interpose::bfc {

struct RunSlot {
  std::atomic<bool> taken = false;
  std::atomic<const Framework*> framework = nullptr;  // set last
  std::atomic<const std::string*> function = nullptr;
  alignas(8) std::atomic<recorder::Caller> caller = recorder::Caller{};
  std::atomic<uint64_t> step = 0;  // once an op has shown which is this run's
};

namespace {

constinit std::array<RunSlot, 256> slots{};
constinit std::atomic<size_t> slots_in_use{0};
[[gnu::tls_model("initial-exec")]] constinit thread_local RunSlot* own_run = nullptr;

struct Counted {
  const std::string* function;
  uint64_t runs;
};

// Each function's runs are numbered apart, since a job also runs small ones to set itself up. A session's runs have no
// name, and are told apart by their caller.
Counted count_run(std::string_view function, uint32_t site) {
  constexpr size_t kMostNames = 1 << 16;
  static constinit std::mutex mutex;
  static auto& by_name = *new std::map<std::string, uint64_t, std::less<>>;
  static auto& by_site = *new WordMap<uint64_t>;
  const std::lock_guard lock(mutex);
  auto known = by_name.find(function);
  if (known == by_name.end()) {
    if (function.empty() || by_name.size() == kMostNames) return {nullptr, ++by_site[site]};
    known = by_name.emplace(function, 0).first;
  }
  return {&known->first, ++known->second};
}

RunSlot* take_slot() {
  for (size_t index = 0; index < slots.size(); ++index) {
    if (slots[index].taken.exchange(true)) continue;
    for (size_t used = slots_in_use; used <= index && !slots_in_use.compare_exchange_weak(used, index + 1);) {
    }
    return &slots[index];
  }
  return nullptr;
}

void learn_step(RunSlot& run, uint64_t step) {
  if (step != 0 && run.step.load(std::memory_order_relaxed) == 0) run.step = step;
}

}  // namespace

Run::Run(const Framework& framework, std::string_view function) : outer_(own_run) {
  recorder::guarded([&] {
    const recorder::Caller caller = recorder::this_thread().capture_caller();
    const Counted counted = count_run(function, caller.site);
    recorder::observe(wire::Note::step, [&](Fields& step) { step.add_uint64(wire::Step::number, counted.runs); });
    own_run = slot_ = take_slot();
    if (slot_ == nullptr) return;
    slot_->caller = caller;
    slot_->function = counted.function;
    slot_->step = 0;
    slot_->framework = &framework;
  });
}

Run::~Run() {
  own_run = outer_;
  if (slot_ == nullptr) return;
  slot_->framework = nullptr;
  slot_->taken = false;
}

recorder::GraphWork find_run(const Framework* framework, uint64_t step, bool runs_python) {
  // The thread that asked has the call on its own stack.
  if (own_run != nullptr) {
    learn_step(*own_run, step);
    return {{}, own_run->function, {}};
  }
  if (runs_python || framework == nullptr) return {};
  RunSlot* found = nullptr;
  int running = 0;
  bool alike = true;
  for (RunSlot& run : std::span(slots).first(slots_in_use)) {
    if (run.framework != framework) continue;
    if (step != 0 && run.step == step) return {{}, run.function, run.caller};
    alike &=
        found == nullptr || (found->function == run.function && found->caller.load().site == run.caller.load().site);
    found = &run;
    ++running;
  }
  if (found == nullptr || !alike) return {};
  if (running > 1) return {{}, found->function, {found->caller.load().site, 0}};
  learn_step(*found, step);
  return {{}, found->function, found->caller};
}

}  // namespace whyoom::interpose::bfc
