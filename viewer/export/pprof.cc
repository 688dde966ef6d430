#include <protozero/pbf_writer.hpp>

#include "analyzer/memory/ledger.h"
#include "analyzer/timeline/lines.h"
#include "viewer/export/export.h"
#include "viewer/export/gzip.h"
#include "viewer/text/report.h"
#include "viewer/text/terminal.h"

namespace whyoom {
namespace {

using Writer = protozero::pbf_writer;

// Field numbers of pprof's profile.proto.
namespace profile {
enum { kSampleType = 1, kSample, kMapping, kLocation, kFunction, kStringTable, kTime = 9, kComment = 13, kDefaultType };
}
namespace value_type {
enum { kType = 1, kUnit };
}
namespace sample {
enum { kLocationId = 1, kValue, kLabel };
}
namespace label {
enum { kKey = 1, kText };
}
namespace mapping {
enum { kId = 1, kHasFunctions = 7, kHasFileNames, kHasLineNumbers };
}
namespace location {
enum { kId = 1, kMappingId, kLine = 4 };
}
namespace line {
enum { kFunctionId = 1, kNumber };
}
namespace function {
enum { kId = 1, kName, kFileName = 4 };
}

// Blocks, bytes in the device's main layer, and bytes outside it.
using Values = std::array<int64_t, 3>;

class ProfileWriter {
 public:
  explicit ProfileWriter(const Investigation& source) {
    string("");
    for (const auto& [type, unit] :
         {std::pair("inuse_objects", "count"), {"inuse_space", "bytes"}, {"outside_space", "bytes"}}) {
      const uint64_t type_index = string(type);
      const uint64_t unit_index = string(unit);
      Writer value(profile_, profile::kSampleType);
      value.add_uint64(value_type::kType, type_index);
      value.add_uint64(value_type::kUnit, unit_index);
    }
    profile_.add_uint64(profile::kDefaultType, string("inuse_space"));
    profile_.add_uint64(profile::kComment, string(headline(source.report)));
    if (const uint64_t start = source.store->catalog.process.start_unix_us())
      profile_.add_uint64(profile::kTime, (start + source.moment.time) * 1000);
    // Says that all names are here, so pprof looks for no binary.
    Writer named(profile_, profile::kMapping);
    named.add_uint64(mapping::kId, 1);
    for (const int field : {mapping::kHasFunctions, mapping::kHasFileNames, mapping::kHasLineNumbers})
      named.add_bool(field, true);
  }

  void add(const Attribution& where, const Values& values) {
    std::vector<uint64_t> locations;
    if (where.op_is_named) locations.push_back(add_location({.function = where.op}));
    for (const Frame& frame : where.stack) locations.push_back(add_location(frame));
    if (locations.empty()) locations.push_back(add_location({.function = name_of(where)}));
    const std::pair<uint64_t, uint64_t> labels[] = {{string("holder"), string(name_of(where))},
                                                    {string("op"), string(where.op)}};
    Writer row(profile_, profile::kSample);
    row.add_packed_uint64(sample::kLocationId, locations.begin(), locations.end());
    row.add_packed_int64(sample::kValue, values.begin(), values.end());
    for (const auto& [key, text] : labels) {
      if (text == 0) continue;
      Writer tag(row, sample::kLabel);
      tag.add_uint64(label::kKey, key);
      tag.add_uint64(label::kText, text);
    }
  }

  const std::string& bytes() const { return bytes_; }

 private:
  uint64_t string(const std::string& text) {
    const auto [entry, is_new] = strings_.try_emplace(text, strings_.size());
    if (is_new) profile_.add_string(profile::kStringTable, inert(text));
    return entry->second;
  }

  uint64_t add_location(const Frame& frame) {
    const uint64_t name = string(frame.function.empty() ? location_of(frame) : frame.function);
    const uint64_t file = string(frame.file.empty() ? frame.module : frame.file);
    const auto [owner, is_new_function] = functions_.try_emplace({name, file}, functions_.size() + 1);
    if (is_new_function) {
      Writer row(profile_, profile::kFunction);
      row.add_uint64(function::kId, owner->second);
      row.add_uint64(function::kName, name);
      row.add_uint64(function::kFileName, file);
    }
    const auto [entry, is_new] = locations_.try_emplace({owner->second, frame.line}, locations_.size() + 1);
    if (is_new) {
      Writer row(profile_, profile::kLocation);
      row.add_uint64(location::kId, entry->second);
      row.add_uint64(location::kMappingId, 1);
      Writer place(row, location::kLine);
      place.add_uint64(line::kFunctionId, owner->second);
      place.add_uint64(line::kNumber, frame.line);
    }
    return entry->second;
  }

  std::string bytes_;
  Writer profile_{bytes_};
  std::unordered_map<std::string, uint64_t> strings_;
  TupleMap<2, uint64_t> functions_;
  TupleMap<2, uint64_t> locations_;
};

}  // namespace

void export_pprof(Investigation& source, const ExportScope&, std::ostream& out) {
  const TraceStore& store = *source.store;
  const auto device = store.devices.find(source.report.device);
  const UsageLayer layer = device != store.devices.end() ? main_layer(device->second.usage) : &DeviceUsage::driver;
  std::map<uint32_t, Values> by_site;
  for (const LiveBlock& live : live_blocks(store.replay_to(source.moment.position), source.report.device)) {
    const trace::Heap& heap = store.catalog.heaps[live.heap];
    if (heap.memory() == trace::IMPORTED) continue;
    const bool main = in_layer(heap, layer);
    Values& values = by_site[live.block.site];
    values[0] += main;
    values[main ? 1 : 2] += static_cast<int64_t>(live.block.requested);
  }
  ProfileWriter writer(source);
  for (const auto& [site, values] : by_site) writer.add(source.store->stacks()[site], values);
  out << gzip(writer.bytes());
}

}  // namespace whyoom
