#include "analyzer/fixes/advise.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/units.h"

namespace whyoom {

void advise(const Scene& scene, Report& report) {
  if (!report.failure) return;
  const RefusedRequest& request = *report.failure;
  std::vector<std::string>& fixes = report.verdict.fixes;
  const uint64_t growth = std::max(request.growth, request.requested.value_or(0));
  const auto row = [&](RowKind kind) -> uint64_t {
    return std::max<int64_t>(scene.device.ledger.bytes(kind).value_or(0), 0);
  };
  switch (report.verdict.cause) {
    case Cause::kPinnedHost:
      fixes.emplace_back("Pin less host memory, or give the job more RAM or a higher lock limit (ulimit -l).");
      break;
    case Cause::kOversizedRequest:
      fixes.push_back(fmt::format("Make the request at {} smaller, or split it.", request.where.location()));
      break;
    case Cause::kConfiguredLimit: {
      const Totals& pool = scene.device.main().current;
      const uint64_t held = scene.device.fragmentation ? pool.reserved : pool.allocated;
      const uint64_t hundredths = (held + growth) / std::max<uint64_t>(scene.device.total_bytes / 100, 1) + 1;
      fixes.push_back(fmt::format("Raise or remove the memory fraction. This request alone needs {:.2f}.",
                                  static_cast<double>(std::min<uint64_t>(hundredths, 100)) / 100));
      break;
    }
    case Cause::kOtherProcess:
      fixes.emplace_back("Stop them, or choose another GPU with CUDA_VISIBLE_DEVICES.");
      break;
    case Cause::kOutsideAllocator: {
      const uint64_t holes = row(RowKind::kHoles);
      const uint64_t shortfall = growth > row(RowKind::kFree) ? growth - row(RowKind::kFree) : 1;
      if (request.by_pool || holes < (request.requested ? shortfall : scene.device.total_bytes / 10)) break;
      fixes.push_back(fmt::format("Call torch.cuda.empty_cache() before {}: up to {} of the pool is idle.",
                                  request.where.location(), format_bytes(holes)));
      break;
    }
    case Cause::kFragmentation: {
      const bool in_force = std::ranges::any_of(scene.settings, [](const auto& setting) {
        return setting.second.find("expandable_segments:True") != std::string::npos;
      });
      if (!scene.device.fragmentation || scene.device.fragmentation->expandable || in_force) break;
      if (scene.device.fragmentation->largest_hole >= request.requested) break;
      // PyTorch ignores the second when the first is set.
      const bool second =
          scene.settings.contains("PYTORCH_ALLOC_CONF") && !scene.settings.contains("PYTORCH_CUDA_ALLOC_CONF");
      fixes.push_back(fmt::format("Try adding expandable_segments:True to {}.",
                                  second ? "PYTORCH_ALLOC_CONF" : "PYTORCH_CUDA_ALLOC_CONF"));
      break;
    }
    default:
      break;
  }
}

}  // namespace whyoom
