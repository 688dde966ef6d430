#include "trace_format/columns.h"

#include <gmock/gmock.h>

#include <random>

#include "tests/offline/fixture.h"
#include "trace_format/note.h"
#include "trace_format/trace.pb.h"

namespace whyoom {
namespace {

std::vector<Event> rows_of(const std::string& message) {
  std::vector<Event> rows;
  Columns(message).copy_to(rows);
  return rows;
}

trace::Events frees_at(const std::vector<uint64_t>& addresses) {
  trace::Events columns;
  for (const uint64_t address : addresses) {
    columns.add_kind(trace::FREE);
    columns.add_time_delta(1);
    columns.add_heap(1);
    columns.add_address(address);
    columns.add_site(0);
  }
  return columns;
}

TEST(Columns, NumbersOfEveryLengthAreReadAsLibprotobufWroteThem) {
  std::mt19937_64 random(5);
  for (int round = 0; round < 500; ++round) {
    std::vector<uint64_t> addresses(random() % (round % 10 == 0 ? 400 : 4));
    for (uint64_t& address : addresses) address = random() >> random() % 64;
    std::vector<uint64_t> read;
    for (const Event& event : rows_of(frees_at(addresses).SerializeAsString())) read.push_back(event.address);
    ASSERT_EQ(read, addresses);
  }
}

TEST(Columns, DamageIsNamed) {
  const auto is_refused = [](const std::string& message, const char* cause) {
    EXPECT_THAT([&] { rows_of(message); }, testing::ThrowsMessage<InputError>(testing::HasSubstr(cause)));
  };
  trace::Events lacks_details = frees_at({1, 2});
  lacks_details.set_kind(1, trace::ALLOC);
  is_refused(lacks_details.SerializeAsString(), "unequal length");

  trace::Events lacks_address = frees_at({1});
  lacks_address.clear_address();
  const auto with_address = [&](std::string_view bytes) {
    std::string message = lacks_address.SerializeAsString();
    Fields(message).add_text(wire::Events::address, bytes);
    return message;
  };
  is_refused(with_address("\x80"), "unequal length");
  is_refused(with_address(std::string(12, '\x80') + "\x01"), "over 64 bits");
  is_refused(with_address("\x01") + with_address("\x01"), "one piece");
}

}  // namespace
}  // namespace whyoom
