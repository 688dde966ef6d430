#include "analyzer/report.h"

#include <fmt/core.h>

#include <algorithm>

namespace whyoom {

std::string Frame::location() const {
  const auto base_name = [](const std::string& path) { return path.substr(path.rfind('/') + 1); };
  if (!file.empty() && line != 0) return fmt::format("{}:{}", base_name(file), line);
  if (is_python()) return fmt::format("{} in {}", function, base_name(file));
  if (module == kUnknownModule) return function;
  const std::string place = fmt::format("{}+{:#x}", base_name(module), offset);
  return function.empty() ? place : fmt::format("{} ({})", function, place);
}

std::string Attribution::location() const {
  if (!frames.empty()) return frames.front().location();
  return !placeholder.empty() ? placeholder : !op.empty() ? op : "an unknown line";
}

std::string Attribution::name() const {
  if (frames.empty() && !placeholder.empty() && !autograd_node.empty())
    return fmt::format("{} ({})", placeholder, autograd_node);
  return op_is_named && !frames.empty() ? fmt::format("{} under {}", op, location()) : location();
}

uint64_t DeviceReport::held() const {
  uint64_t bytes = main().current.reserved;
  for (const PoolReport& one : pools) bytes -= one.asleep.reserved;
  return bytes;
}

const PoolReport* DeviceReport::find_pool(uint16_t heap) const {
  const auto found = std::ranges::find(pools, heap, &PoolReport::heap);
  return found != pools.end() ? &*found : nullptr;
}

std::optional<int64_t> Ledger::bytes(RowKind kind, std::string_view framework) const {
  std::optional<int64_t> sum;
  for (const LedgerRow& row : rows) {
    if (row.kind == kind && (framework.empty() || row.framework == framework)) sum = sum.value_or(0) + row.bytes;
  }
  return sum;
}

const DeviceReport* Report::find_device(int ordinal) const {
  if (ordinal == kHost) return host ? &*host : nullptr;
  const auto found = std::ranges::find(devices, ordinal, &DeviceReport::device);
  return found != devices.end() ? &*found : nullptr;
}

}  // namespace whyoom
