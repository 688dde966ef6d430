#include "viewer/text/stated.h"

#include "trace_format/trace.pb.h"
#include "viewer/json/values.h"
#include "viewer/wording/wording.h"

namespace whyoom {
namespace {

Json if_stated(bool stated, uint64_t bytes) { return stated ? Json(bytes) : Json(); }

void blank(Json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (object.contains(key)) object[key] = nullptr;
  }
}

void blank_zeros(Json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (object.contains(key) && object[key] == 0) object[key] = nullptr;
  }
}

Json list_sizes(const trace::Statement& stated) {
  Json sizes = Json::array();
  for (int index = 0; index < std::min(stated.block_size_size(), stated.block_count_size()); ++index)
    sizes.push_back({{"bytes", stated.block_size(index)}, {"count", stated.block_count(index)}});
  return sizes;
}

void mark_device(Json& json, const MemoryState& device, bool one_moment) {
  blank_zeros(json, {"total_bytes"});
  if (!device.named) blank(json, {"device"});
  const trace::Statement& stated = device.stated ? *device.stated : trace::Statement::default_instance();
  json["stated"] = !device.stated
                       ? Json()
                       : Json{{"allocated_bytes", if_stated(stated.has_allocated(), stated.allocated())},
                              {"reserved_bytes", if_stated(stated.has_reserved(), stated.reserved())},
                              {"largest_hole_bytes", if_stated(stated.has_largest_hole(), stated.largest_hole())},
                              {"free_bytes", if_stated(stated.has_free_bytes(), stated.free_bytes())},
                              {"free_at_start_bytes", if_stated(stated.has_free_at_start(), stated.free_at_start())},
                              {"process_bytes", if_stated(stated.has_process_bytes(), stated.process_bytes())},
                              {"program_bytes", if_stated(stated.has_program_bytes(), stated.program_bytes())},
                              {"map", to_json(stated.map())},
                              {"block_sizes", list_sizes(stated)}};
  if (!one_moment) return;
  blank(json, {"allocations", "process_peak", "driver", "managed_bytes", "imported_bytes", "contexts_created", "idle",
               "integrated"});
  blank(json["peak"], {"requested_bytes", "reserved_bytes", "time"});
  json["peak"]["allocated_bytes"] = if_stated(stated.has_peak_allocated(), stated.peak_allocated());
  if (!device.stated) return;
  const auto mark_totals = [&](Json& totals) {
    blank(totals, {"requested_bytes"});
    if (!stated.has_allocated()) blank_zeros(totals, {"allocated_bytes"});
    if (!stated.has_reserved()) blank_zeros(totals, {"reserved_bytes"});
  };
  mark_totals(json["current"]);
  for (Json& pool : json["pools"]) mark_totals(pool["current"]);
}

void mark_request(Json& request, const Report& report) {
  if (request.is_null()) return;
  blank(request, {"time"});
  const MemoryState* device = request["device"].is_null() ? nullptr : report.find_device(request["device"]);
  if (device != nullptr && !device->named) blank(request, {"device"});
}

void mark_process(Json& process, const Report& report) {
  if (process.is_null()) return;
  blank_zeros(process, {"pid"});
  if (!report.coverage.one_moment) return;
  blank(process, {"peak_requested_bytes"});
  for (Json& gpu : process["gpus"]) blank(gpu, {"peak_requested_bytes", "peak_reserved_bytes"});
}

}  // namespace

void print_stated(Page& page, const Report& report) {
  const MemoryState* device = report.find_device(report.device);
  if (device == nullptr || !device->stated) return;
  const trace::Statement& stated = *device->stated;
  if (!stated.map().empty()) {
    page.heading("The pool's map: * is in use, x is padding, _ is free");
    page.prose({stated.map()}, {"  "});
  }
  const int sizes = std::min(stated.block_size_size(), stated.block_count_size());
  if (sizes != 0) page.heading("The largest groups of live blocks that the log lists");
  for (int index = 0; index < sizes; ++index) {
    page.line("  {:>9}  {} x {}", format_bytes(stated.block_size(index) * stated.block_count(index)),
              stated.block_count(index), format_bytes(stated.block_size(index)));
  }
  if (stated.has_peak_allocated())
    page.heading(fmt::format("Peak: {} in use, by the pool's own count", format_bytes(stated.peak_allocated())));
}

void mark_unknowns(Json& json, const Report& report) {
  for (size_t index = 0; index < report.devices.size(); ++index) {
    mark_device(json["devices"][index], report.devices[index], report.coverage.one_moment);
  }
  if (report.host) mark_device(json["pinned_host"], *report.host, report.coverage.one_moment);
  mark_process(json["process"], report);
  for (Json& process : json["processes"]) mark_process(process, report);
  if (!report.coverage.one_moment) return;

  json["peak_holders"] = Json::array();
  mark_request(json["moment"], report);
  mark_request(json["failure"], report);
  mark_request(json["survived"]["largest"], report);
  for (Json& group : json["survived"]["groups"]) mark_request(group["largest"], report);
  if (report.ranks) {
    blank(json["ranks"], {"lead", "median"});
    mark_process(json["ranks"]["first_failed"], report);
  }
}

}  // namespace whyoom
