// trace.proto's Events. They are nearly all of a trace, so they are read in place, a row at a time.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trace_format/event.h"

namespace whyoom {

std::string encode_columns(std::span<const Event> events);

class Columns {
 public:
  Columns() = default;
  // `message` must outlive this. Throws InputError unless its columns are whole and agree in length.
  explicit Columns(std::string_view message);

  // Calls `on_event(const Event&)` for each row, until it returns false.
  template <class OnEvent>
  bool for_each(const OnEvent& on_event) const {
    using wire::Events;
    std::array<const char*, kFields> at = starts_;
    const auto next = [&](uint32_t field) __attribute__((always_inline)) { return take_number(at[field]); };
    uint64_t time = 0;
    for (const char kind : kinds_) {
      const uint64_t zigzag = next(Events::time_delta);
      time += zigzag >> 1 ^ -(zigzag & 1);
      Event event{.kind = static_cast<EventKind>(kind),
                  .heap = static_cast<uint16_t>(next(Events::heap)),
                  .site = static_cast<uint32_t>(next(Events::site)),
                  .time = time,
                  .address = next(Events::address)};
      if (has_details(event.kind)) {
        event.requested = next(Events::requested);
        event.size = event.requested + next(Events::extra);
        event.tensor = next(Events::tensor);
        event.lane = next(Events::lane);
        event.thread = next(Events::thread);
      }
      if (!on_event(event)) return false;
    }
    return true;
  }

  void copy_to(std::vector<Event>& events) const;

 private:
  static constexpr size_t kFields = wire::Events::thread + 1;
  static_assert(std::endian::native == std::endian::little);

  // Lengths vary from row to row, so a branch for each byte would often be mispredicted.
  [[gnu::always_inline]] uint64_t take_number(const char*& cursor) const {
    if (static_cast<int8_t>(*cursor) >= 0) return *cursor++;
    uint64_t word = ~uint64_t{0};
    if (end_ - cursor >= 8) std::memcpy(&word, cursor, sizeof word);
    const uint64_t last_bytes = ~word & 0x8080808080808080;
    if (last_bytes == 0) [[unlikely]] {
      const auto [number, rest] = read_long_number(cursor);
      cursor = rest;
      return number;
    }
    cursor += (std::countr_zero(last_bytes) + 1) / 8;
    word &= last_bytes ^ (last_bytes - 1);
    word = (word & 0x007f007f007f007f) | (word & 0x7f007f007f007f00) >> 1;
    word = (word & 0x00003fff00003fff) | (word & 0x3fff00003fff0000) >> 2;
    return (word & 0x000000000fffffff) | (word & 0x0fffffff00000000) >> 4;
  }
  std::pair<uint64_t, const char*> read_long_number(const char* cursor) const;

  std::string_view kinds_;
  std::array<const char*, kFields> starts_{};
  const char* end_ = nullptr;
};

}  // namespace whyoom
