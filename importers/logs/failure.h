// What a log says of one process.
#pragma once

#include <map>

#include "importers/logs/line.h"
#include "importers/logs/traceback.h"

namespace whyoom::importers::logs {

inline constexpr uint64_t kOverAnExabyte = uint64_t{1} << 60;

// A printed size, which may be off by `slack`.
struct Size {
  uint64_t bytes = 0;
  uint64_t slack = 0;

  bool agrees_with(const Size& other) const {
    return std::max(bytes, other.bytes) - std::min(bytes, other.bytes) <= slack + other.slack;
  }
};

struct Chunk {
  uint64_t address = 0;
  uint64_t bytes = 0;
  bool in_use = false;
  bool starts_region = false;
};

struct BfcDump {
  std::vector<Chunk> chunks;
  bool region_pending = false;
  uint64_t region_bytes = 0;
  std::optional<Size> in_use;
  int bins = 0;
  uint64_t bin_bytes = 0;
  uint64_t bin_bytes_in_use = 0;
  std::map<uint64_t, uint64_t> count_by_size;  // the largest totals
  bool has_stats = false;
  bool has_header = false;
};

// In order of how much they tell.
enum class Evidence {
  kHarmless,     // only takes the figures that follow a harmless refusal
  kMention,      // words that prose uses too
  kOrdinaryRam,  // not GPU memory at all
  kSuspect,      // an error that a lack of memory can cause, among other things
  kPinnedRetry,  // a pinned pool could not grow, and tries again with less
  kBare,         // the driver's error, and no more
  kLibrary,
  kPool,
  kPoolWithFigures,
};

struct Failure {
  Evidence evidence = Evidence::kPool;
  uint64_t position = 0;  // of its first message in the log
  std::string framework;
  bool by_bfc = false;
  std::string pool;
  std::optional<int> device;  // kHost for pinned memory
  std::optional<Size> request;
  std::string card_name;
  uint64_t total = 0;
  uint64_t limit = 0;
  trace::Statement stated;
  std::string call;
  uint32_t error = 0;
  std::string error_name;
  std::string op;
  std::string function;
  std::string dtype;
  std::optional<std::vector<int64_t>> shape;
  Traceback traceback;
  BfcDump dump;
};

struct HarmlessRefusal {
  std::optional<int> device;
  uint64_t bytes = 0;
  bool by_pool = false;
};

struct ProcessLog {
  std::filesystem::path path;
  Writer writer;
  std::string framework;
  std::optional<Failure> failure;
  std::vector<HarmlessRefusal> harmless;
  std::vector<std::string> warnings;  // those that look like failures and are not
  std::vector<std::string> caveats;
  bool ram_ran_out = false;

  bool has_findings() const { return failure || !harmless.empty() || !warnings.empty() || ram_ran_out; }
};

}  // namespace whyoom::importers::logs
