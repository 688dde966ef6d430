// Reads pickles of plain data, protocols 2 to 5. It has no way to import or call anything.
#pragma once

#include <functional>
#include <optional>

#include "importers/byte_stream.h"
#include "importers/snapshot/pickle_values.h"

namespace whyoom::importers::pickle {

inline constexpr uint64_t kMostBytes = uint64_t{32} << 30;
inline constexpr size_t kMostStringBytes = 16 << 20;
inline constexpr size_t kDeepestNesting = 100;

bool has_pickle_header(std::string_view head);

// Sees each new dict's keys and values, and may return a kRecord to stand for it. The dict is then not stored.
using Fold = std::function<std::optional<Value>(std::span<const Value> pairs)>;

// Throws an InputError that does not name the file.
Value load(ByteStream& input, Store& store, const Fold& fold);

}  // namespace whyoom::importers::pickle
