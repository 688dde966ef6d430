// What the BFC allocator of TensorFlow and XLA prints, and the lines around it that give a card's size.
#include <algorithm>

#include "importers/logs/rules.h"

namespace whyoom::importers::logs {
namespace {

constexpr uint64_t kRounding = 256;
constexpr size_t kSizesKept = 64;

std::optional<int> device_of_pool(const std::string& pool) {
  static const Pattern gpu(R"(^(?:GPU_(?:collectivememory_)?|gpu_async_)(\d{1,3}))");
  int device = 0;
  if (contains(pool, "host_bfc")) return kHost;
  return RE2::PartialMatch(pool, gpu, &device) ? std::optional(device) : std::nullopt;
}

Failure& begin_bfc(Findings& findings) {
  Failure& failure = findings.begin(Evidence::kPool);
  failure.by_bfc = true;
  return failure;
}

// A dump ends with its map. The one that follows belongs to the oldest failure that has had none.
Failure& dumping(Findings& findings) {
  Failure* current = findings.find([&](const Failure& failure) { return &failure == findings.current; });
  if (current != nullptr && current->by_bfc && current->stated.map().empty()) return *current;
  std::list<Failure>& burst = findings.burst();
  const auto waiting = std::ranges::find_if(burst, [](const Failure& failure) {
    return failure.dump.has_header && failure.dump.bins == 0 && !failure.dump.has_stats && failure.stated.map().empty();
  });
  return *(findings.current = waiting != burst.end() ? &*waiting : &begin_bfc(findings));
}

// For the first line of a dump.
Failure& begin_dump(Findings& findings) {
  if (findings.current != nullptr && findings.current->dump.has_stats) findings.current = nullptr;
  return dumping(findings);
}

void on_header(Findings& findings, const Match& match) {
  static const Pattern allocator(R"(Allocator\((\w{1,60})\)$)");
  const std::string pool = match.preceding(allocator).text(0);
  const std::optional<int> device = device_of_pool(pool);
  if (match.has(2)) return findings.add_harmless({device, match.bytes(0), true});
  const std::optional<Size> request = match.has(1) && match.size(1) ? Size{match.bytes(1), kRounding} : match.size(0);
  Failure* failure = &bfc_failure(findings, request, device);
  if (failure->dump.has_header) (failure = &begin_bfc(findings))->request = request;
  failure->dump.has_header = true;
  name_pool(*failure, pool);
  if (failure->op.empty()) failure->op = match.text(3);
  // JAX has no ops to name, and its newer logs have no other sign of it until the exception.
  if (match.groups[3].data() != nullptr && !match.has(3) && findings.framework.empty()) findings.framework = "jax";
  // A pool with a dump of its own gets it next. Pools without one are in line for their maps.
  if (findings.current != nullptr && findings.current->dump.has_stats) findings.current = nullptr;
}

void on_chunk(Findings& findings, const Match& match, bool in_use) {
  uint64_t address = 0;
  const std::string digits = match.text(0);
  if (!RE2::Hex(&address).Parse(digits.data(), digits.size()) || address >> 60 != 0) return;
  findings.add_chunk(dumping(findings), {address, match.bytes(match.has(1) ? 1 : 2), in_use});
}

void on_stat(Findings& findings, const Match& match) {
  static const Pattern limit(R"(Limit:(\d[\d.]*(?:[KMGTPE]iB|B)?).{0,150}$)");
  const Match before = match.preceding(limit);
  if (!before.has(0)) return;
  Failure& failure = begin_dump(findings);
  failure.dump.has_stats = true;
  failure.dump.in_use = match.size(0);
  failure.stated.set_allocated(match.bytes(0));
  // The stream-ordered allocator, which reports the card's free memory, has a limit that it does not keep to.
  if (!failure.stated.has_free_bytes()) failure.limit = before.bytes(0);
}

void on_pool_size(Findings& findings, const Match& match) {
  Failure& failure = dumping(findings);
  failure.stated.set_reserved(match.bytes(0));
  if (match.has(1)) failure.limit = match.bytes(1);
}

void set_free(Banner& banner, uint64_t bytes) {
  banner.last_free = bytes;
  if (!banner.first_free) banner.first_free = bytes;
}

void set_limit(Banner& banner, uint64_t bytes) {
  if (banner.limit == 0) banner.limit = bytes;
}

constexpr char kHeader[] =
    R"({size}(?:\(rounded to {number}\))?(?:from the \w{1,8} end)?)"
    R"((?:(?:with freed_by_count=[\d\t]+)?\.?(The caller)|requested by op ([\w/.:-]{0,300}?)(?:If th|Current alloc))?)";
constexpr char kChunk[] = R"((?:0x)?([\da-fA-F\t]+)(?:next [\d\t]+)? of size (?:{number}(?:next|by op|tag)|{last}))";
constexpr char kPoolSize[] = "{amount} memory_limit_: (?:{amount} available)?";

constexpr Rule kBfcRules[] = {
    {"ran out of memory trying to allocate", kHeader, on_header},
    // To TensorFlow 1.0, this follows the dump.
    {"Ran out of memory trying to allocate", R"({size}(\. The caller)?)",
     [](Findings& findings, const Match& match) {
       if (match.has(1)) return findings.add_harmless({std::nullopt, match.bytes(0), true});
       bfc_failure(findings, match.size(0));
     }},
    {"BFCAllocator dump for", R"((\w{1,60}?(?:bfc|cpu)))",
     [](Findings& findings, const Match& match) {
       const std::string pool = match.text(0);
       findings.current = findings.find([&](const Failure& failure) {
         return failure.pool == pool && failure.dump.bins == 0 && !failure.dump.has_stats &&
                failure.stated.map().empty();
       });
       if (findings.current == nullptr) name_pool(*(findings.current = &begin_bfc(findings)), pool);
     }},
    // Older versions print four sizes, which cover only the free chunks.
    {"Total Chunks:", R"([\d\t]+, Chunks in use: [\d\t]+\. {size} allocated for chunks\. {size} in use in bin)",
     [](Findings& findings, const Match& match) {
       BfcDump& dump = begin_dump(findings).dump;
       ++dump.bins;
       dump.bin_bytes += match.bytes(0);
       dump.bin_bytes_in_use += match.bytes(1);
     }},
    {"Bin for", "{size} was",
     [](Findings& findings, const Match& match) {
       Failure& failure = begin_dump(findings);
       if (!failure.request) failure.request = match.size(0);
       if (failure.request) failure.request->slack += failure.dump.has_header ? 0 : kRounding;
     }},
    {"Next region of size", "{last}",
     [](Findings& findings, const Match& match) {
       BfcDump& dump = dumping(findings).dump;
       dump.region_pending = true;
       dump.region_bytes += match.bytes(0);
     }},
    {"InUse at", kChunk, [](Findings& findings, const Match& match) { on_chunk(findings, match, true); }},
    {"Chunk at", kChunk, [](Findings& findings, const Match& match) { on_chunk(findings, match, true); }},
    {"Free at", kChunk, [](Findings& findings, const Match& match) { on_chunk(findings, match, false); }},
    {"Chunks of size", "{number} totalling {size}",
     [](Findings& findings, const Match& match) {
       static const Pattern count(R"(\](\d{1,9})$)");
       auto& sizes = dumping(findings).dump.count_by_size;
       if (const uint64_t chunks = match.preceding(count).bytes(0)) sizes[match.bytes(0)] = chunks;
       if (sizes.size() > kSizesKept)
         sizes.erase(std::ranges::min_element(sizes, {}, [](const auto& size) { return size.first * size.second; }));
     }},
    {"Total of in-use chunks:", "{size}",
     [](Findings& findings, const Match& match) {
       Failure& failure = dumping(findings);
       failure.dump.in_use = match.size(0);
       failure.stated.set_allocated(match.bytes(0));
     }},
    {"total_region_allocated_bytes_:", kPoolSize, on_pool_size},
    {"Total bytes in pool:", kPoolSize, on_pool_size},
    {"Total size in pool:", kPoolSize, on_pool_size},
    {"total free in pool",
     "{size}, largest [a-z]{1,30} {size}, unallocated bytes {size}, pool size {size}, pool limit {size}",
     [](Findings& findings, const Match& match) {
       Failure& failure = dumping(findings);
       failure.stated.set_largest_hole(match.bytes(1));
       failure.stated.set_reserved(match.bytes(3));
       failure.limit = match.bytes(4);
     }},
    {"MaxInUse:", "{last}",
     [](Findings& findings, const Match& match) {
       if (findings.current != nullptr && findings.current->dump.has_stats)
         findings.current->stated.set_peak_allocated(match.bytes(0));
     }},
    {"InUse:", "{last}", on_stat},
    {"LargestFreeBlock:", "{last}",
     [](Findings& findings, const Match& match) {
       // Most versions print 0, whatever is free.
       if (findings.current != nullptr && match.bytes(0) != 0)
         findings.current->stated.set_largest_hole(match.bytes(0));
     }},
    {"bfc_allocator.cc:", R"([\d\t]+\](?:([*_x]{100})|<allocator contains no memory>))",
     [](Findings& findings, const Match& match) {
       Failure& failure = dumping(findings);
       failure.stated.set_map(match.text(0));
       if (!match.has(0)) failure.stated.set_reserved(0);
       findings.current = nullptr;
     }},
    {"Garbage collection: deallocate", "",
     [](Findings& findings, const Match&) {
       findings.add_warning(
           "\"Garbage collection\" is only a warning: the pool gave regions back, to take a larger one.");
     }},
    {"exceeds 10% of", "(?:free )?system memory",
     [](Findings& findings, const Match&) {
       findings.add_warning("\"Exceeds 10% of system memory\" is only a warning, and is about ordinary RAM.");
     }},

    {"Found device", "{number} with properties",
     [](Findings& findings, const Match& match) { findings.banner(match.device(0)); }},
    {"totalMemory:", "{size}",
     [](Findings& findings, const Match& match) { findings.banner().total = match.bytes(0); }},
    {"Total memory:", "{size} Free memory: {size}",
     [](Findings& findings, const Match& match) {
       findings.banner().total = match.bytes(0);
       set_free(findings.banner(), match.bytes(1));
     }},
    {"deviceMemorySize:", "{size}",
     [](Findings& findings, const Match& match) { findings.banner().total = match.bytes(0); }},
    {"freeMemory:", "{size}",
     [](Findings& findings, const Match& match) { set_free(findings.banner(), match.bytes(0)); }},
    {"device:GPU:", "{number} with {number} MB memory(?:[^,]{1,40}, name: ([^,]{1,60}), pci)?",
     [](Findings& findings, const Match& match) {
       Banner& banner = findings.banner(match.device(0));
       set_limit(banner, match.bytes(1) << 20);
       // A line that was wrapped gives the name only here, without its blanks.
       if (banner.name.empty()) banner.name = match.text(2);
     }},
    {"XLA backend", R"((?:allocating|will use up to) {size}(?:\({size}\))? on device {number} for BFCAllocator)",
     [](Findings& findings, const Match& match) {
       set_limit(findings.banner(match.device(2)), match.bytes(match.has(1) ? 1 : 0));
     }},
};

}  // namespace

void name_pool(Failure& failure, const std::string& pool) {
  if (pool.empty()) return;
  failure.pool = pool;
  if (const std::optional<int> device = device_of_pool(pool)) {
    failure.device = device;
  } else if (contains(pool, "cpu")) {
    failure.evidence = Evidence::kOrdinaryRam;
  }
}

Failure& bfc_failure(Findings& findings, std::optional<Size> request, std::optional<int> device) {
  const auto on_device = [&](const Failure& failure) {
    return failure.by_bfc && (!device || !failure.device || device == failure.device);
  };
  Failure* found =
      findings.find([&](const Failure& failure) { return on_device(failure) && !failure.request && !failure.shape; });
  std::list<Failure>& burst = findings.burst();
  const auto same = std::ranges::find_if(burst, [&](const Failure& failure) {
    return on_device(failure) && failure.request && (!request || request->agrees_with(*failure.request));
  });
  Failure& failure = same != burst.end() ? *same : found != nullptr ? *found : begin_bfc(findings);
  if (request && (!failure.request || request->slack < failure.request->slack)) failure.request = request;
  if (device) failure.device = device;
  return failure;
}

std::span<const Rule> bfc_rules() { return kBfcRules; }

}  // namespace whyoom::importers::logs
