// Puts the analyzer's messages, names and figures into words.
#pragma once

#include "analyzer/report.h"

namespace whyoom {

// The row of messages.cc for a message's key, or its framework's spelling, has these parts:
//   {0}             the first value: text, a number, a line, a shape, or messages with commas between
//   {0:size}        also :time, :percent, :.2f, or a noun to count, as in {0:block}
//   {?0 yes|no}     by whether the value is present; the second part may be left out
std::string say(const Message& message);
std::vector<std::string> say(const std::vector<Message>& messages);
std::vector<std::string> say(const std::vector<Action>& actions);
std::string say(const std::exception& error);

// Empty for a key that has no row.
std::string_view wording_of(std::string_view key);

// "train.py:26", or the best that is known.
std::string location_of(const Frame& frame);
std::string location_of(const Attribution& where);
// The same, led by the op where one line runs a whole graph.
std::string name_of(const Attribution& where);
// "float32 [8, 512]"
std::string name_of(const Shape& shape);

// As the JSON spells them.
const char* name_of(Cause cause);
const char* name_of(MomentKind moment);

std::string format_bytes(uint64_t bytes);
std::string format_signed_bytes(int64_t bytes);
std::string format_share(uint64_t part, uint64_t whole);
std::string format_duration(uint64_t microseconds);
// "1 block", "2 blocks"
std::string format_count(uint64_t count, std::string_view noun);

// "90", "1.5s", "250ms", "2m", "1h", in microseconds.
std::optional<uint64_t> parse_duration(std::string_view text);

}  // namespace whyoom
