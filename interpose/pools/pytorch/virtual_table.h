#pragma once

#include "interpose/loader/patch.h"

namespace whyoom::interpose::pytorch {

// Slots move in most releases, so they are found by name. A match also shows that the file is the one that is loaded.
class VirtualTable {
 public:
  VirtualTable(const LoadedLibrary& library, void** slots, std::string_view class_name)
      : slots_(slots), class_name_(class_name), functions_(library.functions_containing(class_name)) {}

  void** slot(std::string_view mangled_method) const {
    constexpr size_t kMostSlots = 96;
    const std::string wanted = class_name_ + std::string(mangled_method);
    for (size_t index = 0; index < kMostSlots && slots_[index] != nullptr; ++index) {
      const auto function = functions_.find(slots_[index]);
      if (function != functions_.end() && function->second.find(wanted) != std::string::npos) return slots_ + index;
    }
    return nullptr;
  }

  template <class Function>
  bool bind(Function*& function, std::string_view mangled_method) const {
    void** found = slot(mangled_method);
    function = found != nullptr ? reinterpret_cast<Function*>(*found) : nullptr;
    return found != nullptr;
  }

 private:
  void** slots_;
  std::string class_name_;
  std::unordered_map<const void*, std::string> functions_;
};

}  // namespace whyoom::interpose::pytorch
