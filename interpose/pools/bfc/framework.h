// TensorFlow and JAX share an allocator, BFC. They are followed without their headers.
#pragma once

#include <atomic>
#include <span>
#include <string_view>

namespace whyoom::interpose::bfc {

class Framework {
 public:
  struct Facts {
    const char* name;
    const char* distribution;        // the start of its name on PyPI
    const char* allocator_variable;  // chooses another allocator than BFC
    std::span<const char* const> variables;
  };

  constexpr explicit Framework(const Facts& facts) : facts_(facts) {}

  // The one that a library with a BFC allocator belongs to. It is told where it is installed.
  static Framework& owning(std::string_view library_path);

  const char* name() const { return facts_.name; }
  bool is_loaded() const { return library_ != nullptr; }

  // Puts the framework and its settings in the trace, once. Call it when it first takes memory, since until then
  // a script may change the environment, or never use it at all.
  void announce();
  void announce_if_not_using_bfc();
  void announce_not_followed(std::string_view reason);

 private:
  std::string_view other_allocator() const;
  bool announce_once(std::string_view not_followed);

  Facts facts_;
  std::atomic<const char*> library_ = nullptr;
  std::atomic<bool> announced_ = false;
};

extern constinit Framework tensorflow;
extern constinit Framework jax;

}  // namespace whyoom::interpose::bfc
