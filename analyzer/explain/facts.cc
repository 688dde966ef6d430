#include "analyzer/explain/facts.h"

#include <algorithm>
#include <ranges>

namespace whyoom {
namespace {

std::string main_framework(const Subject& subject, const Report& report) {
  if (report.failure && report.failure->by_pool) return report.failure->framework;
  if (const PoolReport* pool = subject.memory.largest_pool_besides({})) return pool->framework;
  return report.frameworks.empty() ? "" : report.frameworks.front().name;
}

}  // namespace

Facts::Facts(const Subject& subject, const Report& report)
    : Subject(subject),
      report(report),
      request(report.failure.value_or(RefusedRequest())),
      stated(memory.stated ? *memory.stated : trace::Statement::default_instance()),
      need(memory.shortage(request)),
      framework(main_framework(subject, report)) {}

bool Facts::is_decisive(uint64_t bytes) const {
  return memory.total_bytes != 0 && bytes >= need.shortfall && at_least(bytes, 20, memory.total_bytes);
}

uint64_t Facts::others_bytes() const {
  // What a log says was in use at the job's start includes the job's own context.
  return less(row(RowKind::kOtherProcesses), stated.has_free_at_start() ? kUsualContext / 2 : 0);
}

// Less a context that was not measured, which is in that row too.
uint64_t Facts::unexplained_bytes() const {
  return less(row(RowKind::kUnexplained),
              memory.knows(RowKind::kContext) ? 0 : std::min(kUsualContext, memory.total_bytes / 3));
}

const Holder* Facts::top_holder() const {
  const auto top = std::ranges::find(holders, false, &Holder::managed);
  if (top == holders.end() || (stated.other_moment() && !memory.fragmentation)) return nullptr;
  return store.coverage.one_moment && !top->where.is_known() ? nullptr : &*top;
}

std::vector<Message> Facts::shortfall_evidence() const {
  if (!request.requested || !memory.knows(RowKind::kFree)) return {};
  const uint64_t free = row(RowKind::kFree);
  if (need.default_limit && need.held > request.limit) return {{"evidence.past_limit", need.held, request.limit, free}};
  if (need.free < free) return {{"evidence.outside_limit", need.held, request.limit, free - need.free}};
  return {{"evidence.shortfall", need.growth, need.free}};
}

const Phases& Facts::phases() const {
  if (!phases_) phases_.emplace(find_phases(*this, failed()));
  return *phases_;
}

std::optional<uint64_t> Facts::capacity() const {
  auto most = only_if(memory.total_bytes != 0 && memory.knows(RowKind::kFree), memory.held() + row(RowKind::kFree));
  for (const PoolReport& pool : memory.pools) {
    if (pool.limit != 0 && pool.framework == framework) most = std::min(pool.limit, most.value_or(pool.limit));
  }
  return most;
}

Blame Facts::blame(const std::vector<AgedBlock>& blocks, const Filter& filter, bool with_request) const {
  struct Part {
    uint64_t bytes = 0;
    uint64_t count = 0;
    AgedBlock largest;

    void operator+=(const Part& other) {
      bytes += other.bytes;
      count += other.count;
      if (other.largest.bytes >= largest.bytes) largest = other.largest;
    }
  };
  std::map<uint32_t, Part> by_site;
  for (const AgedBlock& block : blocks) {
    if (filter(block)) by_site[block.site] += {block.bytes, 1, block};
  }
  const AgedBlock& refused = phases().refused;
  if (with_request && refused.bytes != 0 && filter(refused)) by_site[refused.site] += {refused.bytes, 1, refused};
  if (by_site.empty()) return {};

  Stacks& stacks = store.stacks();
  stacks.prepare(std::vector(std::from_range, std::views::keys(by_site)));
  std::map<HolderKey, Part> by_line;
  Part all;
  for (const auto& [site, part] : by_site) {
    const Attribution& where = stacks[site];
    by_line[{line_key(where), where.op_is_named ? where.op : ""}] += part;
    all += part;
  }
  // A line that can be named is of more use than a larger one that cannot.
  const Part& top = std::ranges::max_element(by_line, {}, [](const auto& line) {
                      return std::pair(line.first != HolderKey(), line.second.bytes);
                    })->second;
  return {
      all.bytes, all.count, by_line.size(), top.bytes, top.count, top.largest, stacks.with_source(top.largest.site)};
}

bool Facts::spell(Message& message) const {
  const uint32_t marks = store.stacks().job_code().marks;
  for (const Framework* package : store.stacks().job_code().frameworks) {
    if (package->allocator == nullptr) whyoom::spell(*package, message, marks);
  }
  return whyoom::spell(framework_named(framework), message, marks);
}

bool Facts::add_if_spelled(Finding& finding, Message change) const {
  if (!spell(change)) return false;
  finding.fixes.push_back({std::move(change)});
  return true;
}

}  // namespace whyoom
