#include "analyzer/framework.h"

#include <algorithm>

namespace whyoom {

const Framework& framework_named(std::string_view name) {
  static constexpr Framework kUnknown;
  const auto found = std::ranges::find(known_frameworks(), name, &Framework::name);
  return found != known_frameworks().end() ? **found : kUnknown;
}

std::string_view title_of(std::string_view framework) {
  const std::string_view title = framework_named(framework).title;
  return title.empty() ? framework : title;
}

const Library* find_library(std::string_view module_path) {
  const std::string_view file = module_path.substr(module_path.rfind('/') + 1);
  for (const Framework* framework : known_frameworks()) {
    for (const Library& library : framework->libraries) {
      if (library.path.starts_with('/') ? module_path.contains(library.path) : file.starts_with(library.path))
        return &library;
    }
  }
  return nullptr;
}

bool spell(const Framework& framework, Message& message, uint32_t marks) {
  for (Value& value : message.values) {
    if (auto* list = std::get_if<Value::List>(&value.held)) {
      for (Message& inner : *list) spell(framework, inner, marks);
    }
  }
  for (const auto& [key, text, needs] : framework.spellings) {
    if (message.spelling.empty() && key == message.key && (needs & ~marks) == 0) message.spelling = text;
  }
  return !message.spelling.empty();
}

}  // namespace whyoom
