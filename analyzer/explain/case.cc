#include "analyzer/explain/case.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analyzer/explain/scene.h"
#include "analyzer/memory/ledger.h"
#include "analyzer/phases/loop.h"
#include "analyzer/units.h"

namespace whyoom {
namespace {

// The pass cannot tell which driver blocks lie under a pool, nor which blocks only wait for a stream. Returns the
// latter.
std::vector<Survivor> keep_held_blocks(const Scene& scene, std::vector<Survivor>& survivors) {
  TupleMap<2, bool> is_waiting;
  for (const LiveBlock& live : live_blocks(scene.state, scene.device.device)) {
    is_waiting[{live.heap, live.address}] = live.block.waiting;
  }
  std::vector<Survivor> waiting;
  std::erase_if(survivors, [&](const Survivor& block) {
    const auto found = is_waiting.find({block.heap, block.address});
    if (found != is_waiting.end() && found->second) waiting.push_back(block);
    return found == is_waiting.end() || found->second;
  });
  return waiting;
}

bool has_word(std::string_view text, std::initializer_list<std::string_view> words) {
  std::string word;
  const auto matches = [&](std::string_view wanted) {
    return wanted.ends_with('*') ? word.starts_with(wanted.substr(0, wanted.size() - 1)) : word == wanted;
  };
  for (size_t index = 0; index <= text.size(); ++index) {
    const auto letter = static_cast<unsigned char>(index < text.size() ? text[index] : ' ');
    if (std::isalpha(letter) != 0) {
      word += static_cast<char>(std::tolower(letter));
    } else if (std::ranges::any_of(words, matches)) {
      return true;
    } else {
      word.clear();
    }
  }
  return false;
}

}  // namespace

Case::Case(const Scene& scene, const Census& census, const Report& report, Lifetimes lifetimes,
           const Categories& categories, std::optional<Survivor> request, const Loop* loop)
    : scene_(scene),
      census_(census),
      report_(report),
      lifetimes_(std::move(lifetimes)),
      categories_(categories),
      request_(request.value_or(Survivor())),
      demand_(request_.bytes) {
  if (failed()) {
    waiting_ = keep_held_blocks(scene, lifetimes_.survivors);
  } else {
    std::erase_if(lifetimes_.survivors, [](const Survivor& block) { return !block.main; });
  }
  if (lifetimes_.places.empty()) lifetimes_.places.emplace_back();
  for (const Survivor& block : lifetimes_.survivors) demand_ += block.main ? block.bytes : 0;

  const Catalog& catalog = *scene.history.catalog;
  const auto main = std::ranges::find(lifetimes_.survivors, true, &Survivor::main);
  framework_ = catalog.heaps[request || main == lifetimes_.survivors.end() ? request_.heap : main->heap].framework();
  if (framework_.empty() && !catalog.frameworks.empty()) framework_ = catalog.frameworks.front().name();

  if (loop == nullptr || step() < 2) return;
  exact_ = loop->exact;
  const uint64_t earlier = lifetimes_.allocations - lifetimes_.before_loop - lifetimes_.in_last_step;
  still_looping_ = (request && life(request_).in_loop) || lifetimes_.in_last_step <= 2 * (earlier / (step() - 1)) + 1;
}

const DeviceReport& Case::device() const { return scene_.device; }
const std::vector<Holder>& Case::holders() const { return scene_.holders; }
bool Case::ended_well() const { return scene_.history.ending.went_well(); }
uint64_t Case::row(RowKind kind) const { return std::max<int64_t>(device().ledger.bytes(kind).value_or(0), 0); }

std::optional<uint64_t> Case::capacity() const {
  std::optional<uint64_t> most;
  if (device().total_bytes != 0 && device().ledger.bytes(RowKind::kFree)) {
    most = device().held() + row(RowKind::kFree);
  }
  for (const PoolReport& pool : device().pools) {
    if (pool.limit != 0 && pool.framework == framework_) most = std::min(pool.limit, most.value_or(pool.limit));
  }
  return most;
}

uint64_t Case::shortfall() const {
  const uint64_t requested = failed() ? report_.failure->requested.value_or(0) : 0;
  return requested - std::min(requested, cause() == Cause::kConfiguredLimit ? 0 : row(RowKind::kFree));
}

std::vector<IdleLane> Case::idle_lanes() const {
  const std::vector<HeapState>& heaps = scene_.state.table().heaps();
  if (!failed() || report_.failure->heap >= heaps.size()) return {};
  const HeapState& heap = heaps[report_.failure->heap];
  std::map<uint32_t, int64_t> idle;
  for (const auto& [address, segment] : heap.segments()) idle[segment.lane] += static_cast<int64_t>(segment.size);
  for (const auto& [address, block] : heap.blocks()) {
    const auto after = heap.segments().upper_bound(address);
    if (after != heap.segments().begin()) idle[std::prev(after)->second.lane] -= static_cast<int64_t>(block.size);
  }
  std::vector<IdleLane> lanes;
  for (const auto& [id, bytes] : idle) {
    const trace::Lane& lane = scene_.history.catalog->lanes[id];
    if (id == report_.failure->lane || bytes <= 0) continue;
    lanes.push_back({static_cast<uint64_t>(bytes), lane.pool_high() != 0 || lane.pool_low() != 0});
  }
  return lanes;
}

bool Case::has_computed(int device) const {
  const std::vector<PlaceCount>& counts = census_.heap(census_.main_heap(device)).places;
  for (uint32_t place = 0; place < counts.size(); ++place) {
    if (counts[place].allocations != 0 && census_.places()[place].role != Role::kWeights) return true;
  }
  return false;
}

Blame Case::blame(const Filter& filter) const { return blame(lifetimes_.survivors, filter, false); }
Blame Case::blame_with_request(const Filter& filter) const { return blame(lifetimes_.survivors, filter, true); }
Blame Case::blame_waiting() const {
  return blame(waiting_, [](const Survivor&) { return true; }, false);
}

Blame Case::blame(const std::vector<Survivor>& blocks, const Filter& filter, bool with_request) const {
  struct Part {
    uint64_t bytes = 0;
    uint64_t count = 0;
    Survivor largest;

    void operator+=(const Part& other) {
      bytes += other.bytes;
      count += other.count;
      if (other.largest.bytes >= largest.bytes) largest = other.largest;
    }
  };
  std::map<uint32_t, Part> by_site;
  for (const Survivor& block : blocks) {
    if (filter(block)) by_site[block.site] += {block.bytes, 1, block};
  }
  if (with_request && request_.bytes != 0 && filter(request_)) by_site[request_.site] += {request_.bytes, 1, request_};
  if (by_site.empty()) return {};

  std::vector<uint32_t> sites;
  sites.reserve(by_site.size());
  for (const auto& [site, part] : by_site) sites.push_back(site);
  scene_.stacks.prepare(sites);
  std::map<std::pair<LineKey, std::string>, Part> by_line;
  Part all;
  for (const auto& [site, part] : by_site) {
    const Attribution& where = scene_.stacks[site];
    by_line[{line_key(where), where.op_is_named ? where.op : ""}] += part;
    all += part;
  }
  // A line that can be named is of more use than a larger one that cannot.
  const Part& top = std::ranges::max_element(by_line, {}, [](const auto& line) {
                      return std::pair(line.first != std::pair<LineKey, std::string>(), line.second.bytes);
                    })->second;
  return {all.bytes,
          all.count,
          by_line.size(),
          top.bytes,
          top.count,
          top.largest,
          scene_.stacks[top.largest.site].name(),
          scene_.stacks.line_with_source(top.largest.site)};
}

Attribution Case::where(const Survivor& block) const { return scene_.stacks.with_source(block.site); }
std::optional<Shape> Case::shape(uint32_t tensor) const { return scene_.history.catalog->shape(tensor); }

std::string Case::describe(uint64_t bytes, uint32_t tensor) const {
  const std::optional<Shape> known = shape(tensor);
  if (!known) return format_bytes(bytes);
  return fmt::format("{}{}[{}] ({})", known->dtype, known->dtype.empty() ? "" : " ", fmt::join(known->extents, ", "),
                     format_bytes(bytes));
}

std::string Case::share(uint64_t bytes) const {
  if (device().total_bytes == 0) return format_bytes(bytes);
  return fmt::format("{} ({} of the card)", format_bytes(bytes), format_share(bytes, device().total_bytes));
}

void Case::advise(Finding& finding, const Advice& advice) const {
  const std::string_view own = framework_ == "pytorch"      ? advice.pytorch
                               : framework_ == "tensorflow" ? advice.tensorflow
                               : framework_ == "jax"        ? advice.jax
                               : framework_ == "cupy"       ? advice.cupy
                                                            : "";
  if (!own.empty() || !advice.any.empty()) finding.fixes.emplace_back(own.empty() ? advice.any : own);
}

bool Case::uses(std::string_view path_part) const {
  const Catalog& catalog = *scene_.history.catalog;
  const auto fits = [&](const std::string& file) { return file.find(path_part) != std::string::npos; };
  return std::ranges::any_of(catalog.python_code.all(), [&](const auto& code) { return fits(code.second.file()); }) ||
         std::ranges::any_of(catalog.named_stacks.all(),
                             [&](const auto& stack) { return std::ranges::any_of(stack.second.file(), fits); });
}

bool mentions(const Attribution& where, std::initializer_list<std::string_view> words, size_t frames) {
  for (size_t index = 0; index < std::min(frames, where.frames.size()); ++index) {
    const Frame& frame = where.frames[index];
    if (index != 0 && !frame.users) continue;
    const std::string_view code = std::string_view(frame.source).substr(0, frame.source.find('#'));
    if (has_word(frame.function, words) || has_word(code, words)) return true;
  }
  return false;
}

bool is_evaluation(const Attribution& where) {
  const std::initializer_list<std::string_view> words = {"eval*", "val", "valid*", "predict*", "infer*", "generate"};
  return mentions(where, words) || has_word(where.function, {"test", "predict"}) ||
         std::ranges::any_of(where.stack, [&](const Frame& frame) {
           return frame.is_python() && !frame.users &&
                  has_word(frame.function,
                           {"evaluate", "evaluation", "validation", "predict", "prediction", "generate"});
         });
}

bool is_cache(const Attribution& where) {
  return mentions(where, {"cache*", "kv*", "past", "generate", "decode*"}) ||
         std::ranges::any_of(where.stack, [](const Frame& frame) { return frame.file.ends_with("/cache_utils.py"); });
}

}  // namespace whyoom
