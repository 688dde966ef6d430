#include "analyzer/symbols/function_name.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstring>
#include <memory>

namespace whyoom {

std::string short_function_name(const char* symbol) {
  const bool mangled = std::string_view(symbol).starts_with("_Z");
  const std::unique_ptr<char, void (*)(void*)> demangled(
      mangled ? abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr) : nullptr, free);
  if (!demangled) return {symbol, std::strcspn(symbol, ".@")};  // without a clone's or a version's suffix

  return shorten_demangled(demangled.get());
}

std::string shorten_demangled(std::string_view text) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  std::string name;
  bool after_parameters = false;
  for (int depth = 0; !text.empty();) {
    size_t length = 1;
    if (text.starts_with(kAnonymous)) {
      length = kAnonymous.size();
    } else if (text.starts_with("operator") && text.size() > 8 &&
               std::ispunct(static_cast<unsigned char>(text[8])) != 0 && text[8] != '_') {
      length = text.substr(8).starts_with("()") ? 10 : std::min(text.find_first_of("( ", 8), text.size());
      if (depth == 0) name += text.substr(0, length);
    } else if (text[0] == '<' || text[0] == '(' || text[0] == '[') {
      after_parameters |= depth++ == 0 && text[0] == '(';
    } else if (text[0] == '>' || text[0] == ')' || text[0] == ']') {
      depth = std::max(depth - 1, 0);
    } else if (depth == 0 && text[0] == ' ') {
      // Before the parameters a space ends the return type; after them it starts a qualifier.
      if (name.ends_with("operator")) {
        name += ' ';
      } else if (!after_parameters) {
        name.clear();
      }
      if (after_parameters) length = std::min(text.find_first_of(":[", 1), text.size());
    } else if (depth == 0) {
      name += text[0];
    }
    text.remove_prefix(length);
  }
  return name;
}

}  // namespace whyoom
