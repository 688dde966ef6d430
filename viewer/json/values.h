// The pieces that every command's JSON is made of.
#pragma once

#include <nlohmann/json.hpp>

#include "analyzer/report.h"
#include "viewer/wording/wording.h"

namespace whyoom {

using Json = nlohmann::ordered_json;

inline constexpr int kJsonSchema = 1;

// Empty text is null.
inline Json to_json(const std::string& text) { return text.empty() ? Json() : Json(text); }
inline Json to_json(const Message& message) { return to_json(say(message)); }
Json to_json(std::integral auto number) { return number; }
double seconds(std::integral auto microseconds) { return static_cast<double>(microseconds) / 1e6; }

Json to_json(const Frame& frame);
Json to_json(const Fragmentation& map);
Json to_json(const RefusedRequest& request);
Json to_json(const PinningBlock& block);
Json to_json(const SegmentView& segment);
Json to_json(const Pin& pin);
Json to_json(const LedgerRow& row);
Json to_json(const Neighbour& process);
Json to_json(const BlockGroup& group);
Json to_json(const Holder& holder);
Json to_json(const MemoryState& device);
Json to_json(const Figures& figures);
Json to_json(const ProcessSummary& process);
Json to_json(const FrameworkInfo& framework);
Json to_json(const RefusalGroup& group);
Json to_json(const PoolReport& pool);
Json to_json(const HostLimits& limits);
Json to_json(const ProcessGpu& gpu);
Json to_json(const Outcome& outcome);
Json to_json(const Report& report);

template <class T>
Json to_json(const std::optional<T>& value) {
  return value ? to_json(*value) : Json();
}

template <class T>
Json to_json(const std::vector<T>& items, size_t most = SIZE_MAX) {
  Json array = Json::array();
  for (size_t index = 0; index < std::min(items.size(), most); ++index) array.push_back(to_json(items[index]));
  return array;
}

void add_shape(Json& json, const std::optional<Shape>& shape);

// Indented, and ASCII, so that no control character from the job reaches a terminal.
std::string dump_json(const Json& json);

}  // namespace whyoom
