#include "viewer/json/json.h"

#include "viewer/json/values.h"
#include "viewer/text/diagnosis.h"
#include "viewer/text/fault.h"
#include "viewer/text/ranks.h"
#include "viewer/text/stated.h"
#include "viewer/wording/wording.h"

namespace whyoom {

constexpr size_t kGroupsListed = 32;

Json to_json(const Frame& frame) {
  Json json{{"file", frame.file.empty() ? frame.module : frame.file},
            {"line", frame.line != 0 ? Json(frame.line) : Json()},
            {"function", frame.function}};
  if (!frame.source.empty()) json["source"] = frame.source;
  if (!frame.is_python()) json.update({{"module", frame.module}, {"offset", frame.offset}});
  return json;
}

void add_shape(Json& json, const std::optional<Shape>& shape) {
  json["dtype"] = shape ? Json(shape->dtype) : Json();
  json["shape"] = shape ? Json(shape->extents) : Json();
}

static Json to_json(const Totals& totals) {
  return {{"requested_bytes", totals.requested},
          {"allocated_bytes", totals.allocated},
          {"reserved_bytes", totals.reserved}};
}

Json to_json(const Figures& figures) {
  Json peak = to_json(figures.peak);
  peak["time"] = seconds(figures.peak_time);
  return {{"peak", peak}, {"current", to_json(figures.current)}, {"allocations", figures.allocations}};
}

Json to_json(const RefusedRequest& request) {
  Json json{{"memory", request.pageable          ? "host"
                       : request.device == kHost ? "pinned_host"
                                                 : "device"},
            {"device", request.device == kHost ? Json() : Json(request.device)},
            {"requested_bytes", to_json(request.requested)},
            {"frames", to_json(request.where.frames)},
            {"time", seconds(request.time)},
            {"layer", request.by_pool ? "pool" : "driver"},
            {"call", to_json(request.call)},
            {"error", request.error != 0 ? Json(request.error) : Json()},
            {"error_name", to_json(request.error_name)},
            {"limit_bytes", request.limit != 0 ? Json(request.limit) : Json()},
            {"harmless", request.harmless},
            {"framework", to_json(request.framework)},
            {"library", request.where.library},
            {"function", to_json(request.where.function)},
            {"module", to_json(request.where.module_path)},
            {"op", to_json(request.where.op)},
            {"autograd_node", to_json(request.where.autograd_node)}};
  add_shape(json, request.shape);
  json["stack"] = to_json(request.where.stack);
  return json;
}

Json to_json(const PinningBlock& block) {
  return {
      {"address", block.address}, {"bytes", block.bytes}, {"waiting", block.waiting}, {"frame", to_json(block.frame)}};
}

Json to_json(const SegmentView& segment) {
  return {{"address", segment.address},       {"bytes", segment.bytes},
          {"hole_bytes", segment.hole_bytes}, {"largest_hole_bytes", segment.largest_hole},
          {"stream", segment.stream},         {"pool", segment.pool},
          {"expandable", segment.expandable}, {"block_count", segment.block_count},
          {"blocks", to_json(segment.blocks)}};
}

Json to_json(const Pin& pin) {
  return {{"hole_bytes", pin.hole_bytes}, {"bytes", pin.bytes}, {"count", pin.count}, {"frame", to_json(pin.frame)}};
}

Json to_json(const Fragmentation& map) {
  return {
      {"hole_bytes", map.hole_bytes},       {"hole_count", map.hole_count}, {"largest_hole_bytes", map.largest_hole},
      {"segment_count", map.segment_count}, {"pins", to_json(map.pins)},    {"segments", to_json(map.segments)}};
}

Json to_json(const LedgerRow& row) {
  Json json{{"name", say(row.name)}, {"bytes", row.bytes}};
  if (!row.framework.empty()) json["framework"] = row.framework;
  return json;
}

Json to_json(const RefusalGroup& group) {
  return {{"count", group.count},
          {"smallest_bytes", group.smallest != 0 ? Json(group.smallest) : Json()},
          {"largest", to_json(group.largest)},
          {"recovered", group.recovered}};
}

Json to_json(const PoolReport& pool) {
  return {{"framework", pool.framework},
          {"name", to_json(pool.name)},
          {"current", to_json(pool.current)},
          {"limit_bytes", pool.limit != 0 ? Json(pool.limit) : Json()},
          {"grows", to_json(pool.grows)}};
}

Json to_json(const HostLimits& limits) {
  return {{"ram_bytes", to_json(limits.total)},
          {"ram_available_bytes", to_json(limits.available)},
          {"cgroup_limit_bytes", to_json(limits.cgroup_limit)},
          {"cgroup_usage_bytes", to_json(limits.cgroup_usage)},
          {"lock_limit_bytes", to_json(limits.lock_limit)}};
}

Json to_json(const ProcessGpu& gpu) {
  return {{"device", gpu.device},
          {"uuid", to_json(gpu.uuid)},
          {"total_bytes", gpu.total_bytes != 0 ? Json(gpu.total_bytes) : Json()},
          {"peak_requested_bytes", gpu.peak_requested},
          {"peak_reserved_bytes", gpu.peak_reserved}};
}

Json to_json(const Neighbour& process) {
  return {{"pid", process.pid}, {"bytes", process.bytes != 0 ? Json(process.bytes) : Json()}};
}

Json to_json(const MemoryState& device) {
  Json json = Json::object();
  if (device.device != kHost) {
    json = {
        {"device", device.device}, {"name", device.name}, {"uuid", device.uuid}, {"total_bytes", device.total_bytes}};
  }
  json["layer"] = device.pool ? "pool" : "driver";
  json.update(to_json(device.main()));
  json["process_peak"] = {{"requested_bytes", device.process_peak.requested},
                          {"reserved_bytes", device.process_peak.reserved}};
  json["ledger"] = to_json(device.ledger.rows);
  json["driver"] = to_json(device.driver);
  json["pools"] = to_json(device.pools);
  json["host_limits"] = to_json(device.host_limits);
  if (device.device == kHost) return json;
  const std::optional<int64_t>& sampled = device.ledger.sample_offset_us;
  json.update({{"integrated", device.integrated},
               {"idle", device.idle},
               {"top_holders", to_json(device.top_holders)},
               {"unknown_rows", say(device.ledger.unknown)},
               {"sample_offset", sampled ? Json(seconds(*sampled)) : Json()},
               {"other_processes", to_json(device.ledger.neighbours)},
               {"managed_bytes", device.managed_bytes},
               {"imported_bytes", device.imported_bytes},
               {"contexts_created", device.contexts_created},
               {"modules_loaded", to_json(device.modules_loaded)},
               {"fragmentation", to_json(device.fragmentation)}});
  return json;
}

Json to_json(const BlockGroup& group) {
  Json json{{"bytes", group.bytes},
            {"count", group.count},
            {"op", to_json(group.op)},
            {"autograd_node", to_json(group.autograd_node)},
            {"library", to_json(group.library)},
            {"module", to_json(group.module_path)}};
  add_shape(json, group.shape);
  return json;
}

Json to_json(const Holder& holder) {
  return {{"bytes", holder.bytes},
          {"count", holder.count},
          {"frames", to_json(holder.where.frames)},
          {"name", name_of(holder.where)},
          {"op", holder.where.op_is_named ? Json(holder.where.op) : Json()},
          {"function", to_json(holder.where.function)},
          {"annotation", to_json(holder.where.annotation)},
          {"path_bytes", holder.path_bytes},
          {"managed", holder.managed},
          {"groups", to_json(holder.groups, kGroupsListed)},
          {"stack", to_json(holder.where.stack)}};
}

Json to_json(const ProcessSummary& process) {
  return {{"trace", process.trace},
          {"host", process.host},
          {"pid", process.pid},
          {"rank", process.rank},
          {"command", process.command},
          {"failed", process.failed},
          {"peak_requested_bytes", process.peak_requested},
          {"exit_status", to_json(process.exit_status)},
          {"signal", to_json(process.signal)},
          {"gpus", to_json(process.gpus)}};
}

Json to_json(const FrameworkInfo& framework) {
  return {{"name", framework.name},
          {"version", to_json(framework.version)},
          {"backend", to_json(framework.backend)},
          {"followed", framework.followed}};
}

static Json remedies_json(const Report& report) {
  Json fixes = Json::array();
  for (const Action& fix : report.verdict.fixes) {
    fixes.push_back({{"text", say(fix.message)},
                     {"environment", fix.environment},
                     {"limit_bytes", to_json(fix.limit)},
                     {"replay", to_json(fix.replay)}});
  }
  return {{"fixes", fixes},
          {"trials", to_json(report.replays->trials)},
          {"not_replayed", to_json(report.replays->obstacle)}};
}

Json to_json(const Report& report) {
  const Verdict& verdict = report.verdict;
  Json json{{"schema", kJsonSchema},
            {"verdict",
             {{"cause", name_of(verdict.cause)},
              {"pattern", to_json(std::string(verdict.pattern))},
              {"summary", say(verdict.summary)},
              {"evidence", say(verdict.evidence)},
              {"fixes", say(verdict.fixes)},
              {"wont_help", say(verdict.wont_help)}}},
            {"failure", to_json(report.failure)},
            {"survived",
             {{"count", report.survived_count},
              {"largest", to_json(report.largest_survived)},
              {"groups", to_json(report.survived, kGroupsListed)}}},
            {"moment",
             {{"at", name_of(report.moment)},
              {"time", seconds(report.moment_time)},
              {"device", report.device == kHost ? Json() : Json(report.device)}}},
            {"devices", to_json(report.devices)},
            {"pinned_host", to_json(report.host)},
            {"holders", to_json(report.holders)},
            {"peak_holders", to_json(report.peak_holders)},
            {"shapes", to_json(report.shapes, kGroupsListed)},
            {"process", to_json(report.process)},
            {"processes", to_json(report.processes)},
            {"frameworks", to_json(report.frameworks)},
            {"settings", report.settings},
            {"trace",
             {{"events", report.events},
              {"lost_events", report.coverage.lost_events},
              {"complete", !report.coverage.ends_early},
              {"starts_late", report.coverage.starts_late}}},
            {"notes", say(report.notes)}};
  if (report.failure) json["failure"].update({{"caught", to_json(report.caught)}, {"recovered", report.recovered}});
  add_diagnosis(json, report);
  json["remedies"] = report.replays ? remedies_json(report) : Json();
  add_fault(json, report);
  add_ranks(json, report);
  mark_unknowns(json, report);
  return json;
}

std::string dump_json(const Json& json) { return json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n"; }

std::string render_json(const Report& report) { return dump_json(to_json(report)); }

}  // namespace whyoom
