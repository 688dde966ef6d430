#include <fmt/ranges.h>

#include "analyzer/timeline/lines.h"
#include "viewer/export/changes.h"
#include "viewer/export/export.h"
#include "viewer/text/terminal.h"

namespace whyoom {
namespace {

constexpr char kHeader[] =
    "time,device,layer,event,address,requested_bytes,size_bytes,live_bytes,reserved_bytes,dtype,shape,"
    "holder,file,line,function,op,source\n";

// A spreadsheet would run a cell that starts like a formula. An apostrophe makes it text.
std::string cell(std::string_view text) {
  if (text.empty()) return {};
  const std::string plain = inert(text);
  const size_t start = plain.find_first_not_of(' ');
  const bool formula = start != std::string::npos && std::string_view("=+-@").find(plain[start]) != std::string::npos;
  std::string quoted = formula ? "\"'" : "\"";
  for (const char letter : plain) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::string_view event_name(EventKind kind) {
  constexpr std::string_view kNames[] = {
      "",        "alloc", "free", "free_requested", "segment_alloc", "segment_free", "segment_map", "segment_unmap",
      "reserve", "map"};
  return static_cast<size_t>(kind) < std::size(kNames) ? kNames[static_cast<size_t>(kind)] : "";
}

class CsvWriter {
 public:
  CsvWriter(Investigation& source, const ExportScope& scope, std::ostream& out)
      : catalog_(source.store->catalog), stacks_(source.store->stacks()), scope_(scope), out_(out) {
    prepare_all_sites(source);
    out << kHeader;
  }

  // `sizes` are the cells from address to size_bytes.
  void row(std::string_view name, const Event& event, std::string_view sizes, const Replay& state) {
    const trace::Heap& heap = catalog_.heaps[event.heap];
    if (!scope_.covers(heap.device())) return;
    const DeviceUsage& usage = state.device(heap.device());
    const auto [layer, totals] = is_pool(heap)                      ? std::pair("pool", usage.pool.current)
                                 : heap.memory() == trace::MANAGED  ? std::pair("managed", usage.managed.current)
                                 : heap.memory() == trace::IMPORTED ? std::pair("imported", usage.imported.current)
                                                                    : std::pair("driver", usage.driver.current);
    row_.clear();
    fmt::format_to(std::back_inserter(row_), "{}.{:06},{},{},{},{},{},{},{},{}\n", event.time / 1'000'000,
                   event.time % 1'000'000, heap.device() == kHost ? "host" : std::to_string(heap.device()), layer, name,
                   sizes, totals.requested, totals.reserved, tensor_cells(event.tensor), site_cells(event.site));
    out_.write(row_.data(), static_cast<std::streamsize>(row_.size()));
  }

 private:
  const std::string& tensor_cells(uint32_t tensor) {
    std::string& cells = tensors_[tensor];
    if (!cells.empty()) return cells;
    const std::optional<Shape> shape = catalog_.shape(tensor);
    return cells = shape ? fmt::format("{},\"{}\"", cell(shape->dtype), shape->extents) : ",";
  }

  const std::string& site_cells(uint32_t site) {
    std::string& cells = sites_[site];
    if (!cells.empty()) return cells;
    const Frame line = stacks_.line_with_source(site).value_or(Frame());
    return cells = fmt::format("{},{},{},{},{},{}", site != 0 ? cell(name_of(stacks_[site])) : "",
                               cell(line.file.empty() ? line.module : line.file),
                               line.line != 0 ? std::to_string(line.line) : "", cell(line.function),
                               cell(stacks_[site].op), cell(line.source));
  }

  const Catalog& catalog_;
  Stacks& stacks_;
  const ExportScope& scope_;
  std::ostream& out_;
  fmt::memory_buffer row_;
  WordMap<std::string> tensors_;
  WordMap<std::string> sites_;
};

}  // namespace

void export_csv(Investigation& source, const ExportScope& scope, std::ostream& out) {
  CsvWriter writer(source, scope, out);
  fmt::memory_buffer sizes;
  const auto on_event = [&](const Event& event, const Replay& state) {
    if (event.kind == EventKind::MAP) return;
    const bool of_block = event.kind == EventKind::ALLOC || !has_details(event.kind);
    sizes.clear();
    fmt::format_to(std::back_inserter(sizes), "{:#x},{},{}", event.address, of_block ? event.requested : event.size,
                   event.size);
    writer.row(event_name(event.kind), event, {sizes.data(), sizes.size()}, state);
  };
  const auto on_refusal = [&](const trace::Refusal& refusal, const Moment& moment, const Replay& state) {
    const Event event{.heap = static_cast<uint16_t>(refusal.heap()),
                      .site = refusal.site(),
                      .tensor = refusal.tensor(),
                      .time = moment.time};
    writer.row("refused", event, refusal.has_requested() ? fmt::format(",{},", refusal.requested()) : ",,", state);
  };
  for_each_change(*source.store, scope.until, {on_event, on_refusal});
}

}  // namespace whyoom
