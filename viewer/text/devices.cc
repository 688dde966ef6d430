#include "viewer/text/devices.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "analyzer/symbols/packages.h"
#include "viewer/wording/wording.h"

namespace whyoom {
namespace {

std::string row_title(const LedgerRow& row, const Ledger& ledger) {
  const bool has_rival = std::ranges::any_of(ledger.rows, [&](const LedgerRow& other) {
    return !other.framework.empty() && other.framework != row.framework;
  });
  const bool needs_title = !row.framework.empty() && has_rival && row.name.key != "row.of_pool";
  return say(needs_title ? Message("row.of_pool", row.name, title_of(row.framework)) : row.name);
}

std::string remark_on(const MemoryState& device) {
  if (device.idle) return "reserved and idle";
  if (device.top_holders.empty()) return "";
  const Holder& top = device.top_holders.front();
  return fmt::format("{} by {}", format_bytes(top.bytes),
                     top.where.op_is_named ? top.where.op : location_of(top.where));
}

}  // namespace

std::string describe_place(const Report& report, int ordinal) {
  if (ordinal == kHost) return "the host";
  const MemoryState* device = report.find_device(ordinal);
  if (device != nullptr && !device->named) return "the GPU";
  return device == nullptr || device->name.empty() ? fmt::format("GPU {}", ordinal)
                                                   : fmt::format("GPU {} ({})", ordinal, device->name);
}

void print_ledger(Page& page, const MemoryState& device, const std::string& moment) {
  const Ledger& ledger = device.ledger;
  uint64_t total = device.total_bytes;
  const std::string gpu = device.named ? fmt::format("GPU {}", device.device) : "the GPU";
  std::string what = "of " + gpu;
  if (device.integrated) what = fmt::format("that the host and GPU {} share", device.device);
  if (total == 0) {
    for (const LedgerRow& row : ledger.rows) total += std::max<int64_t>(row.bytes, 0);
    what = device.device == kHost ? "of pinned memory" : "known on " + gpu;
  }
  if (total == 0) return;
  page.heading(fmt::format("Where the {} {} went, {}", format_bytes(total), what, moment));
  size_t width = 0;
  for (const LedgerRow& row : ledger.rows) width = std::max(width, row.bytes != 0 ? row_title(row, ledger).size() : 0);
  for (const LedgerRow& row : ledger.rows) {
    if (row.bytes == 0 && row.kind != RowKind::kFree) continue;
    const bool on_card = row.bytes >= 0 && row.kind != RowKind::kUnmapped;
    const std::string figures =
        fmt::format("  {:<{}}  {:>9}  {:>4}", row_title(row, ledger), width, format_signed_bytes(row.bytes),
                    on_card ? format_share(row.bytes, total) : "");
    page.row({{figures}, page.bar(on_card ? row.bytes : 0, total, figures.size())});
  }
  const auto remark = [&](const std::string& text) { page.prose({text, Ink::kDim}, {"  "}); };
  if (!ledger.unknown.empty())
    remark(fmt::format("{}: {}.", device.total_bytes != 0 ? "Not measured, and so in unexplained" : "Unknown",
                       fmt::join(say(ledger.unknown), "; ")));
  if (device.managed_bytes != 0 && !device.integrated) {
    remark(fmt::format("Managed memory, on the card only where touched: {}.", format_bytes(device.managed_bytes)));
  }
  if (device.imported_bytes != 0)
    remark(fmt::format("Imported memory, counted with its owner: {}.", format_bytes(device.imported_bytes)));
}

void print_devices(Page& page, const Report& report) {
  const bool has_host = report.host && report.host->main().peak.requested != 0;
  if (report.devices.size() + has_host < 2 || report.coverage.one_moment) return;
  uint64_t all_in_use = 0;
  for (const MemoryState& device : report.devices) all_in_use += device.main().current.requested;
  const bool several = report.devices.size() > 1;
  const auto columns = [&](const std::string& name, const std::string& in_use, const std::string& share,
                           const std::string& peak, const std::string& reserved) {
    return fmt::format("{:<8}  {:>9}{}  {:>9}  {:>13}  ", name, in_use, several ? fmt::format("  {:>5}", share) : "",
                       peak, reserved);
  };
  const auto row = [&](const std::string& name, const MemoryState& device) {
    const Figures& figures = device.main();
    const bool has_share = device.device != kHost && all_in_use != 0;
    page.row({{columns(name, format_bytes(figures.current.requested),
                       has_share ? format_share(figures.current.requested, all_in_use) : "",
                       format_bytes(figures.peak.requested), format_bytes(figures.peak.reserved))},
              {remark_on(device), Ink::kDim}});
  };
  page.gap();
  page.row({{columns("Memory", "in use", "share", "peak", "peak reserved"), Ink::kBold}});
  for (const MemoryState& device : report.devices) row(fmt::format("  GPU {}", device.device), device);
  if (has_host) row("  pinned", *report.host);
}

}  // namespace whyoom
