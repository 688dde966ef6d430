#include "analyzer/compare/diff.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/compare/line_match.h"
#include "analyzer/explain/diagnose.h"
#include "analyzer/explain/diagnosis.h"
#include "analyzer/symbols/ownership.h"
#include "analyzer/units.h"

namespace whyoom {
namespace {

constexpr char kNoOp[] = "no known op";

struct Sum {
  int64_t bytes = 0;
  uint64_t count = 0;
};
using Sums = std::map<std::string, Sum>;

std::string op_of(const BlockGroup& group) {
  const std::string& op = group.library.empty() ? group.op : group.library;
  if (group.autograd_node.empty()) return op;
  return op.empty() ? group.autograd_node : op + " in " + group.autograd_node;
}

// One run's holders by line. A graph's ops, which a report keeps apart, come together under the call that ran them.
struct Lines {
  std::vector<HeldLine> lines;
  std::vector<Sums> ops;
  Sums all_ops;

  explicit Lines(const Report& report) {
    std::map<std::pair<LineKey, std::string>, size_t> indices;
    for (const Holder& holder : report.holders) {
      const bool located = !holder.where.frames.empty();
      const Frame frame = located ? holder.where.frames.front() : Frame{.function = holder.where.location()};
      const size_t index =
          indices.try_emplace({line_key(frame), located ? "" : frame.function}, lines.size()).first->second;
      if (index == lines.size()) {
        lines.push_back({frame, op_of(holder.groups.front())});
        ops.emplace_back();
      }
      lines[index].bytes += holder.bytes;
      lines[index].count += holder.count;
      for (const BlockGroup& group : holder.groups) {
        const std::string op = op_of(group);
        for (Sum* sum : {&ops[index][op], &all_ops[op.empty() ? kNoOp : op]}) {
          sum->bytes += static_cast<int64_t>(group.bytes);
          sum->count += group.count;
        }
      }
    }
  }
};

void sort_by_difference(std::vector<DiffRow>& rows) {
  std::ranges::stable_sort(rows, std::greater(), [](const DiffRow& row) {
    return std::pair(std::abs(row.delta().value_or(0)), std::max(row.a.bytes, row.b.bytes));
  });
}

// What one side lacks holds nothing there, if that side is known at all.
DiffRow::Side absent(bool known) { return known ? DiffRow::Side{0, 0} : DiffRow::Side{}; }

std::vector<DiffRow> join(const Sums& a, const Sums& b, bool a_known = true, bool b_known = true) {
  const auto side = [](const Sums& sums, const std::string& name, bool known) {
    const auto found = sums.find(name);
    return found != sums.end() ? DiffRow::Side{found->second.bytes, found->second.count} : absent(known);
  };
  Sums names = a;
  names.insert(b.begin(), b.end());
  std::vector<DiffRow> rows;
  for (const auto& [name, sum] : names) rows.push_back({name, side(a, name, a_known), side(b, name, b_known)});
  sort_by_difference(rows);
  return rows;
}

bool is_located(const Frame& frame) { return !frame.file.empty() || !frame.module.empty(); }

std::vector<DiffRow> compare_lines(const Lines& a, const Lines& b, bool a_known, bool b_known) {
  std::vector<DiffRow> rows;
  const auto side = [](const Lines& run, std::optional<size_t> index, bool known) {
    if (!index) return absent(known);
    const HeldLine& line = run.lines[*index];
    return DiffRow::Side{line.bytes, line.count, is_located(line.frame) ? std::optional(line.frame) : std::nullopt};
  };
  const auto add = [&](std::optional<size_t> from, std::optional<size_t> to) {
    const Frame& frame = to ? b.lines[*to].frame : a.lines[*from].frame;
    const std::vector<DiffRow> ops = join(from ? a.ops[*from] : Sums(), to ? b.ops[*to] : Sums());
    const bool grew = (to ? b.lines[*to].bytes : 0) >= (from ? a.lines[*from].bytes : 0);
    const auto leader =
        std::ranges::find_if(ops, [&](const DiffRow& op) { return grew ? op.delta() >= 0 : op.delta() < 0; });
    rows.push_back({is_located(frame) ? frame.location() : frame.function, side(a, from, a_known), side(b, to, b_known),
                    leader->name});
  };
  std::vector<bool> matched(b.lines.size());
  const std::vector<std::optional<size_t>> partners = match_lines(a.lines, b.lines);
  for (size_t index = 0; index < partners.size(); ++index) {
    if (partners[index]) matched[*partners[index]] = true;
    add(index, partners[index]);
  }
  for (size_t index = 0; index < matched.size(); ++index) {
    if (!matched[index]) add(std::nullopt, index);
  }
  sort_by_difference(rows);
  return rows;
}

Sums sum_shapes(const Report& report) {
  Sums sums;
  for (const BlockGroup& group : report.shapes) {
    if (!group.shape) continue;
    Sum& sum = sums[fmt::format("{} [{}]", group.shape->dtype, fmt::join(group.shape->extents, ", "))];
    sum = {sum.bytes + static_cast<int64_t>(group.bytes), sum.count + group.count};
  }
  return sums;
}

std::vector<DiffRow> compare_shapes(const Report& a, const Report& b) {
  const Sums left = sum_shapes(a);
  const Sums right = sum_shapes(b);
  return join(left, right, !left.empty(), !right.empty());
}

// Empty if the job has no recognisable model.
Sums split_by_category(Investigation& run) {
  const DeviceReport* device = run.report.find_device(run.report.device);
  if (device == nullptr) return {};
  const Replay state = run.history.replay_to(run.moment.position);
  Report diagnosed = run.report;
  if (diagnosed.moment != MomentKind::kFailure) diagnosed.failure.reset();
  diagnose({run.history, *run.stacks, run.moment, state, *device, run.report.holders, run.report.settings}, diagnosed);
  Sums sums;
  if (!diagnosed.diagnosis || !diagnosed.diagnosis->category_bytes) return sums;
  for (size_t index = 0; index < kCategoryNames.size(); ++index) {
    sums[std::string(kCategoryNames[index])].bytes =
        static_cast<int64_t>((*diagnosed.diagnosis->category_bytes)[index]);
  }
  return sums;
}

std::vector<DiffRow> compare_categories(Investigation& a, Investigation& b) {
  const Sums left = split_by_category(a);
  const Sums right = split_by_category(b);
  std::vector<DiffRow> rows = join(left, right, !left.empty(), !right.empty());
  for (DiffRow& row : rows) row.a.count = row.b.count = std::nullopt;
  return rows;
}

std::vector<DiffRow> compare_ledgers(const Report& a, const Report& b) {
  struct Placed {
    RowKind kind;
    DiffRow row;
  };
  std::vector<Placed> placed;
  const std::array<std::pair<const DeviceReport*, DiffRow::Side DiffRow::*>, 2> sides{
      {{a.find_device(a.device), &DiffRow::a}, {b.find_device(b.device), &DiffRow::b}}};
  for (const auto& [device, side] : sides) {
    if (device == nullptr) continue;
    for (const LedgerRow& row : device->ledger.rows) {
      if (row.kind == RowKind::kUnexplained && device->total_bytes == 0) continue;
      auto same = std::ranges::find(placed, row.name, [](const Placed& entry) { return entry.row.name; });
      if (same == placed.end()) same = placed.insert(same, {row.kind, {row.name}});
      (same->row.*side).bytes = row.bytes;
    }
  }
  std::ranges::stable_sort(placed, {}, &Placed::kind);
  std::vector<DiffRow> rows;
  for (auto& [kind, row] : placed) {
    for (const auto& [device, side] : sides) {
      // Only a recording of the driver's calls shows that a library took nothing.
      const bool from_driver = kind == RowKind::kLibrary || kind == RowKind::kDriverCache;
      if (!(row.*side).bytes && from_driver && device != nullptr && device->driver.allocations != 0)
        (row.*side).bytes = 0;
    }
    rows.push_back(std::move(row));
  }
  return rows;
}

std::vector<SettingChange> compare_settings(const Report& a, const Report& b) {
  std::map<std::string, SettingChange> changes;
  for (const auto& [report, side] : {std::pair(&a, &SettingChange::a), std::pair(&b, &SettingChange::b)}) {
    for (const auto& [name, value] : report->settings) changes[name].*side = value;
    for (const FrameworkInfo& framework : report->frameworks) {
      changes[fmt::format("{} version", framework_title(framework.name))].*side = framework.version;
    }
    const DeviceReport* device = report->find_device(report->device);
    if (device == nullptr) continue;
    changes["GPU"].*side = device->name;
    if (device->total_bytes != 0) changes["GPU memory"].*side = format_bytes(device->total_bytes);
    for (const PoolReport& pool : device->pools) {
      const auto title = framework_title(pool.framework);
      if (pool.limit != 0) changes[fmt::format("{}'s limit", title)].*side = format_bytes(pool.limit);
      if (pool.grows) changes[fmt::format("{}'s memory growth", title)].*side = *pool.grows ? "on" : "off";
    }
  }
  std::vector<SettingChange> listed;
  for (const auto& [name, change] : changes) {
    if (change.a != change.b) listed.push_back({name, change.a, change.b});
  }
  return listed;
}

// The difference may lie outside the job's own blocks.
std::string describe_other_row(const Diff& diff, uint64_t least) {
  const DiffRow* largest = nullptr;
  for (const DiffRow& row : diff.ledger) {
    const auto size = static_cast<uint64_t>(std::abs(row.delta().value_or(0)));
    if (row.name == "free" || row.name.starts_with("live tensors") || size <= least) continue;
    largest = &row;
    least = size;
  }
  if (largest == nullptr) return {};
  return fmt::format(" {} has {} more in {}.", largest->delta() > 0 ? "B" : "A", format_bytes(least), largest->name);
}

std::string summarise(const Diff& diff) {
  const std::optional<uint64_t> a = held_bytes(diff.a);
  const std::optional<uint64_t> b = held_bytes(diff.b);
  if (!a || !b) return fmt::format("The input for {} does not show what held the memory.", a ? "B" : "A");
  const int64_t sign = *b >= *a ? 1 : -1;
  const uint64_t extra = std::max(*a, *b) - std::min(*a, *b);
  std::string text = extra == 0 ? fmt::format("Both hold {}.", format_bytes(*a))
                                : fmt::format("{} holds {} more than {}.", sign > 0 ? "B" : "A", format_bytes(extra),
                                              sign > 0 ? "A" : "B");
  const auto grows = [&](const DiffRow& row) { return row.delta().value_or(0) * sign > 0; };
  if (const auto line = std::ranges::find_if(diff.lines, grows); line != diff.lines.end() && extra != 0) {
    const std::optional<Frame>& frame = (sign > 0 ? line->b : line->a).frame;
    text += fmt::format(" The largest increase is {} at {}{}.", format_bytes(*line->delta() * sign),
                        frame ? frame->location() : line->name, line->op.empty() ? "" : ", led by " + line->op);
  }
  if (const auto shape = std::ranges::find_if(diff.shapes, grows);
      shape != diff.shapes.end() && extra != 0 && *shape->delta() * sign >= static_cast<int64_t>(extra / 2)) {
    const auto [fewer, more] = std::minmax(*shape->a.count, *shape->b.count);
    text += fmt::format(" It has {} of {}, against {}.", format_count(more, "tensor"), shape->name, fewer);
  }
  return text + describe_other_row(diff, std::max(extra, std::max(*a, *b) / 20));
}

}  // namespace

std::optional<uint64_t> held_bytes(const Report& report) {
  const DeviceReport* device = report.find_device(report.device);
  if (report.holders.empty() && (device == nullptr || device->main().allocations == 0)) return std::nullopt;
  uint64_t bytes = 0;
  for (const Holder& holder : report.holders) bytes += holder.bytes;
  return bytes;
}

Diff compare_runs(Investigation& a, Investigation& b) {
  const Lines left(a.report);
  const Lines right(b.report);
  const bool a_known = held_bytes(a.report).has_value();
  const bool b_known = held_bytes(b.report).has_value();
  Diff diff{.a = a.report,
            .b = b.report,
            .lines = compare_lines(left, right, a_known, b_known),
            .ops = join(left.all_ops, right.all_ops, a_known, b_known),
            .shapes = compare_shapes(a.report, b.report),
            .categories = compare_categories(a, b),
            .ledger = compare_ledgers(a.report, b.report),
            .settings = compare_settings(a.report, b.report)};
  diff.summary = summarise(diff);
  for (const auto& [label, report] : {std::pair("A", &a.report), std::pair("B", &b.report)}) {
    if (report->moment == MomentKind::kFailure) {
      diff.notes.push_back(
          fmt::format("{} stopped at its failure, so it may have needed more than it holds here.", label));
    }
    for (const std::string& note : report->notes) {
      const bool shared =
          std::ranges::count(a.report.notes, note) != 0 && std::ranges::count(b.report.notes, note) != 0;
      if (!shared || report == &a.report) diff.notes.push_back(shared ? note : fmt::format("{}: {}", label, note));
    }
  }
  return diff;
}

}  // namespace whyoom
