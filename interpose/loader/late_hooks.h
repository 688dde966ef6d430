// A library that is loaded into a running job stands in for no symbol, so each hook has to find its own way in.
#pragma once

namespace whyoom::interpose {

// A hook's file ends with one of these. `follow` installs what is missing, and gives a baseline of each pool that has
// given none under this recorder::baseline_number(). It runs inside guarded(), on whyoom's own thread and with no lock
// held: when an attach begins, and then a few times a second, since a framework may start later.
class LateHook {
 public:
  explicit LateHook(void (*follow)()) : follow_(follow), next_(first) { first = this; }

  static void follow_all() {
    for (const LateHook* hook = first; hook != nullptr; hook = hook->next_) hook->follow_();
  }

 private:
  static inline constinit const LateHook* first = nullptr;

  void (*follow_)();
  const LateHook* next_;
};

}  // namespace whyoom::interpose
