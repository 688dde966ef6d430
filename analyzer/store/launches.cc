#include "analyzer/store/launches.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace whyoom {
namespace {

// Nodes of one job start, or fail and stop, within this much of each other, whatever their clocks say.
constexpr uint64_t kLongestStaggerUs = 600'000'000;

// Ray kills its workers, whose traces then end at the last of the samples that come every few seconds.
constexpr uint64_t kLongestSilenceUs = 7'000'000;

// Launchers give these the same value in all processes of a job. One that identifies the job is proof of that.
constexpr struct {
  std::string_view name;
  bool identifies;
} kJobVariables[] = {{"TORCHELASTIC_RUN_ID", true}, {"RAY_JOB_ID", true},  {"PMIX_NAMESPACE", true},
                     {"SLURM_JOB_ID", true},        {"MASTER_ADDR", true}, {"SLURM_STEP_ID", false},
                     {"MASTER_PORT", false},        {"WORLD_SIZE", false}};

// Of a worker that was started ahead of its job.
constexpr std::string_view kNoRayJob = "ffffffff";

enum class Kinship { kDifferentJobs, kUnknown, kSameJob };

Kinship compare_variables(const trace::Process& a, const trace::Process& b) {
  Kinship kinship = Kinship::kUnknown;
  for (const auto& [name, identifies] : kJobVariables) {
    const std::optional<std::string> ours = variable_of(a, name);
    const std::optional<std::string> theirs = variable_of(b, name);
    if (!ours || !theirs || ours == kNoRayJob || theirs == kNoRayJob) continue;
    if (ours != theirs) return Kinship::kDifferentJobs;
    const bool is_default = *ours == "none" || *ours == "localhost" || ours->starts_with("127.");
    if (identifies && !is_default) kinship = Kinship::kSameJob;
  }
  return kinship;
}

bool overlap(const Lifespan& a, const Lifespan& b, uint64_t slack = 0) {
  return a.since() <= b.last_unix_us + slack && b.since() <= a.last_unix_us + slack;
}

bool is_parent(const trace::Process& parent, const trace::Process& child) {
  return parent.host() == child.host() && parent.pid() == child.parent_pid();
}

bool is_ray_worker(const trace::Process& process) { return variable_of(process, "RAY_JOB_ID").has_value(); }

// Whether one command on one machine started both.
bool same_launch(const Lifespan& a, const Lifespan& b) {
  const trace::Process& p = a.process;
  const trace::Process& q = b.process;
  if (p.host() == q.host() && p.pid() == q.pid() && p.attach_unix_us() != q.attach_unix_us()) return false;
  // A cluster is started once, and then runs many jobs.
  if (is_ray_worker(p) && is_ray_worker(q) && compare_variables(p, q) == Kinship::kDifferentJobs) return false;
  if (!p.run_id().empty() || !q.run_id().empty()) return p.run_id() == q.run_id();
  if (p.host() != q.host() || !overlap(a, b)) return false;
  if (p.root_pid() != 0 && q.root_pid() != 0) return p.root_pid() == q.root_pid();
  return is_parent(p, q) || is_parent(q, p) ||
         (p.parent_pid() == q.parent_pid() && compare_variables(p, q) != Kinship::kDifferentJobs);
}

using Launch = std::vector<const Lifespan*>;

std::vector<Launch> group_by_launch(std::span<const Lifespan> spans) {
  Launch rest(std::from_range, std::views::transform(spans, [](const Lifespan& span) { return &span; }));
  std::vector<Launch> launches;
  for (auto begin = rest.begin(); begin != rest.end();) {
    // It grows from its newest process, since its processes need not all overlap each other.
    auto end = begin + 1;
    for (auto member = begin; member != end; ++member)
      end =
          std::stable_partition(end, rest.end(), [&](const Lifespan* other) { return same_launch(**member, *other); });
    launches.emplace_back(std::exchange(begin, end), end);
  }
  return launches;
}

template <class Predicate>
bool any_pair(const Launch& a, const Launch& b, const Predicate& holds) {
  return std::ranges::any_of(std::views::cartesian_product(a, b),
                             [&](const auto& pair) { return holds(*std::get<0>(pair), *std::get<1>(pair)); });
}

// No job has one rank twice, unless its launcher gives out no ranks.
bool may_join(const Launch& run, const Launch& other) {
  const trace::Process& p = run.front()->process;
  const trace::Process& q = other.front()->process;
  const Kinship kinship = compare_variables(p, q);
  if (kinship == Kinship::kDifferentJobs) return false;
  const bool unranked = (is_ray_worker(p) && is_ray_worker(q)) ||
                        (kinship == Kinship::kSameJob && p.host() != q.host() && !variable_of(p, "RANK"));
  return unranked || !any_pair(run, other, [](const Lifespan& a, const Lifespan& b) {
           return a.process.rank() == b.process.rank();
         });
}

}  // namespace

std::vector<size_t> find_run(std::span<const Lifespan> spans) {
  std::vector<Launch> launches = group_by_launch(spans);
  Launch run = std::move(launches.front());
  launches.erase(launches.begin());
  const auto ran_with = [](const Launch& a, const Launch& b) {
    return any_pair(a, b,
                    [](auto& x, auto& y) { return overlap(x, y, is_ray_worker(x.process) ? kLongestSilenceUs : 0); });
  };
  // A node may fail before the last has started. One that ran beside a launch of another run belongs to that run.
  const auto failed_early = [&](const Launch& other) {
    const auto near = [](const Lifespan& a, const Lifespan& b) {
      const bool same_job =
          compare_variables(a.process, b.process) == Kinship::kSameJob || variable_of(a.process, "WORLD_SIZE");
      return same_job && overlap(a, b, kLongestStaggerUs);
    };
    return !is_ray_worker(other.front()->process) && any_pair(run, other, near) &&
           !any_pair(run, other, [](auto& a, auto& b) { return a.process.rank() == b.process.rank(); }) &&
           std::ranges::none_of(launches,
                                [&](const Launch& rival) { return !may_join(run, rival) && ran_with(rival, other); });
  };
  for (size_t before = 0; std::exchange(before, run.size()) != run.size();) {
    for (auto other = launches.begin(); other != launches.end();) {
      const bool joins = may_join(run, *other) && (ran_with(run, *other) || failed_early(*other));
      if (joins) run.append_range(*other);
      other = joins ? launches.erase(other) : other + 1;
    }
  }
  return {std::from_range,
          std::views::transform(run, [&](const Lifespan* span) { return static_cast<size_t>(span - spans.data()); })};
}

std::vector<size_t> order_unranked_workers(std::span<const Lifespan> spans) {
  const auto has_children = [&](const Lifespan& parent) {
    return std::ranges::any_of(spans, [&](const Lifespan& child) { return is_parent(parent.process, child.process); });
  };
  bool has_siblings = false;
  for (const Lifespan& span : spans) {
    const trace::Process& process = span.process;
    if (process.rank() != 0 || process.recorder_version().empty()) return {};
    has_siblings = has_siblings || std::ranges::any_of(spans, [&](const Lifespan& other) {
                     const bool one_parent =
                         process.host() == other.process.host() && process.parent_pid() == other.process.parent_pid();
                     return process.pid() != other.process.pid() &&
                            (is_ray_worker(process) || (one_parent && overlap(span, other)));
                   });
  }
  std::vector order(std::from_range, std::views::iota(size_t{0}, has_siblings ? spans.size() : 0));
  std::ranges::sort(order, {}, [&](size_t index) {
    const trace::Process& process = spans[index].process;
    // Start times are too coarse to tell siblings apart, and pids rise.
    return std::tuple(has_children(spans[index]), process.host(), process.parent_pid(), process.pid());
  });
  return order;
}

}  // namespace whyoom
