#include "viewer/wording/wording.h"

#include <fmt/ranges.h>
#include <ranges>
#include <utility>

namespace whyoom {
namespace {

std::string format_value(const Value& value, std::string_view spec) {
  return std::visit(
      [&]<class T>(const T& held) -> std::string {
        if constexpr (std::integral<T>) {
          if (spec == "size") return std::is_signed_v<T> ? format_signed_bytes(held) : format_bytes(held);
          return spec == "time" ? format_duration(held)
                 : spec.empty() ? std::to_string(held)
                                : format_count(held, spec);
        } else if constexpr (std::same_as<T, double>) {
          return fmt::format(fmt::runtime(fmt::format("{{:{}}}", spec)), held);
        } else if constexpr (std::same_as<T, Share>) {
          if (spec == "percent") return format_share(held.part, held.whole);
          return format_bytes(held.part) +
                 (held.whole != 0 ? " (" + format_share(held.part, held.whole) + " of the card)" : "");
        } else if constexpr (std::same_as<T, std::string>) {
          return held;
        } else if constexpr (std::same_as<T, Frame>) {
          return location_of(held);
        } else if constexpr (std::same_as<T, Value::List>) {
          return fmt::to_string(fmt::join(say(held), ", "));
        } else if constexpr (std::same_as<T, std::monostate>) {
          return {};
        } else {
          return name_of(held);
        }
      },
      value.held);
}

// Expands `text` up to the end of the part that it starts in, and leaves it at the "|" or "}" there.
std::string expand(std::string_view& text, const Message& message) {
  std::string result;
  while (true) {
    const size_t special = std::min(text.find_first_of("{|}"), text.size());
    result += text.substr(0, special);
    text.remove_prefix(special);
    if (!text.starts_with('{')) return result;
    const bool is_choice = text[1] == '?';
    const Value& value = message.values.at(text[1 + is_choice] - '0');
    if (is_choice) {
      text.remove_prefix(std::string_view("{?0 ").size());
      const std::string present = expand(text, message);
      text.remove_prefix(text.starts_with('|'));
      const std::string absent = expand(text, message);
      result += value.held.index() != 0 ? present : absent;
    } else {
      const size_t end = text.find('}');
      result += format_value(value, text.substr(0, end).substr(std::min<size_t>(end, 3)));
      text.remove_prefix(end);
    }
    text.remove_prefix(1);
  }
}

}  // namespace

std::string say(const Message& message) {
  std::string_view text = message.spelling.empty() ? wording_of(message.key) : message.spelling;
  return expand(text, message);
}

std::vector<std::string> say(const std::vector<Message>& messages) {
  return {std::from_range, std::views::transform(messages, [](const Message& message) { return say(message); })};
}

std::vector<std::string> say(const std::vector<Action>& actions) {
  return {std::from_range, std::views::transform(actions, [](const Action& action) { return say(action.message); })};
}

std::string say(const std::exception& error) {
  const auto* found = dynamic_cast<const AnalysisError*>(&error);
  return found != nullptr ? say(found->message) : error.what();
}

std::string location_of(const Frame& frame) {
  if (!frame.file.empty() && frame.line != 0) return fmt::format("{}:{}", base_name(frame.file), frame.line);
  if (frame.is_python()) return fmt::format("{} in {}", frame.function, base_name(frame.file));
  if (frame.module == kUnknownModule) return frame.function;
  const std::string place = fmt::format("{}+{:#x}", base_name(frame.module), frame.offset);
  return frame.function.empty() ? place : fmt::format("{} ({})", frame.function, place);
}

std::string location_of(const Attribution& where) {
  if (!where.frames.empty()) return location_of(where.frames.front());
  return !where.placeholder.empty() ? where.placeholder : !where.op.empty() ? where.op : "an unknown line";
}

std::string name_of(const Attribution& where) {
  if (where.frames.empty() && !where.placeholder.empty() && !where.autograd_node.empty())
    return fmt::format("{} ({})", where.placeholder, where.autograd_node);
  return where.op_is_named && !where.frames.empty() ? where.op + " under " + location_of(where) : location_of(where);
}

std::string name_of(const Shape& shape) {
  return fmt::format("{}{}[{}]", shape.dtype, shape.dtype.empty() ? "" : " ", fmt::join(shape.extents, ", "));
}

const char* name_of(Cause cause) {
  return std::array{"none",
                    "capacity",
                    "fragmentation",
                    "other_process",
                    "configured_limit",
                    "oversized_request",
                    "outside_allocator",
                    "pinned_host",
                    "undetermined"}[std::to_underlying(cause)];
}

const char* name_of(MomentKind moment) {
  return std::array{"failure", "refusal", "peak", "end", "time"}[std::to_underlying(moment)];
}

}  // namespace whyoom
