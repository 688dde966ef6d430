#include "analyzer/compare/diff.h"

#include <algorithm>

#include "analyzer/compare/line_match.h"
#include "analyzer/phases/phases.h"

namespace whyoom {
namespace {

struct Sum {
  Message name;
  int64_t bytes = 0;
  uint64_t count = 0;

  void add(const Message& called, const BlockGroup& group) {
    *this = {called, bytes + static_cast<int64_t>(group.bytes), count + group.count};
  }
};
using Sums = std::map<std::string, Sum>;

// Equal for messages that would read the same, as long as they hold only text.
std::string identity(const Message& message) {
  std::string text(message.key);
  for (const Value& value : message.values) {
    if (const auto* part = std::get_if<std::string>(&value.held)) text += '\n' + *part;
    if (const auto* list = std::get_if<Value::List>(&value.held)) text += '\n' + identity(list->front());
  }
  return text;
}

Message op_of(const BlockGroup& group) {
  const std::string& op = group.library.empty() ? group.op : group.library;
  return op.empty() && group.autograd_node.empty() ? Message() : Message("diff.op", op, group.autograd_node);
}

// One run's holders by line. A graph's ops, which a report keeps apart, come together under the call that ran them.
struct HeldLines {
  std::vector<HeldLine> lines;
  std::vector<Sums> ops;
  Sums all_ops;

  explicit HeldLines(const Report& report) {
    std::map<std::pair<LineKey, std::string>, size_t> indices;
    for (const Holder& holder : report.holders) {
      const Attribution& where = holder.where;
      const Frame frame =
          where.line().value_or(Frame{.function = where.placeholder.empty() ? where.op : where.placeholder});
      const size_t index =
          indices.try_emplace({line_key(frame), where.line() ? "" : frame.function}, lines.size()).first->second;
      if (index == lines.size()) {
        lines.push_back({frame, identity(op_of(holder.groups.front()))});
        ops.emplace_back();
      }
      lines[index].bytes += holder.bytes;
      lines[index].count += holder.count;
      for (const BlockGroup& group : holder.groups) {
        const Message op = op_of(group);
        ops[index][identity(op)].add(op, group);
        all_ops[identity(op)].add(op ? op : "diff.no_op", group);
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
  for (const auto& [name, sum] : names) rows.push_back({sum.name, side(a, name, a_known), side(b, name, b_known)});
  sort_by_difference(rows);
  return rows;
}

bool is_located(const Frame& frame) { return !frame.file.empty() || !frame.module.empty(); }

std::vector<DiffRow> compare_lines(const HeldLines& a, const HeldLines& b, bool a_known, bool b_known) {
  std::vector<DiffRow> rows;
  const auto side = [](const HeldLines& run, std::optional<size_t> index, bool known) {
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
    rows.push_back({is_located(frame) ? Message("input.text", frame) : Message("diff.unlocated", frame.function),
                    side(a, from, a_known), side(b, to, b_known), leader->name});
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
    std::string key = group.shape->dtype;
    for (const int64_t extent : group.shape->extents) key += ',' + std::to_string(extent);
    sums[key].add({"input.text", group.shape}, group);
  }
  return sums;
}

std::vector<DiffRow> compare_shapes(const Report& a, const Report& b) {
  const Sums left = sum_shapes(a);
  const Sums right = sum_shapes(b);
  return join(left, right, !left.empty(), !right.empty());
}

// Empty if the job has no recognisable model.
Sums split_by_category(const Investigation& run) {
  const MemoryState* memory = run.report.find_device(run.report.device);
  if (memory == nullptr) return {};
  const Replay state = run.store->replay_to(run.moment.position);
  const Phases phases = find_phases({*run.store, run.moment, state, *memory, run.report.holders},
                                    run.report.moment == MomentKind::kFailure);
  Sums sums;
  for (size_t index = 0; phases.category_bytes && index < kCategoryCount; ++index) {
    const Message name = category_name(static_cast<Category>(index));
    sums[identity(name)] = {name, static_cast<int64_t>((*phases.category_bytes)[index])};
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
  std::vector<DiffRow> rows;
  const std::array<std::pair<const MemoryState*, DiffRow::Side DiffRow::*>, 2> sides{
      {{a.find_device(a.device), &DiffRow::a}, {b.find_device(b.device), &DiffRow::b}}};
  for (const auto& [device, side] : sides) {
    if (device == nullptr) continue;
    for (const LedgerRow& row : device->ledger.rows) {
      auto same =
          std::ranges::find(rows, identity(row.name), [](const DiffRow& entry) { return identity(entry.name); });
      if (same == rows.end()) same = rows.insert(same, {.name = row.name, .kind = row.kind});
      ((*same).*side).bytes = row.bytes;
    }
  }
  std::ranges::stable_sort(rows, {}, &DiffRow::kind);
  for (DiffRow& row : rows) {
    for (const auto& [device, side] : sides) {
      // Only a recording of the driver's calls shows that a library took nothing.
      const bool from_driver = row.kind == RowKind::kLibrary || row.kind == RowKind::kDriverCache;
      if (!(row.*side).bytes && from_driver && device != nullptr && device->driver.allocations != 0)
        (row.*side).bytes = 0;
    }
  }
  return rows;
}

}  // namespace

std::optional<uint64_t> held_bytes(const Report& report) {
  const MemoryState* device = report.find_device(report.device);
  if (report.holders.empty() && (device == nullptr || device->main().allocations == 0)) return std::nullopt;
  uint64_t bytes = 0;
  for (const Holder& holder : report.holders) bytes += holder.bytes;
  return bytes;
}

Diff compare_runs(Investigation& a, Investigation& b) {
  const HeldLines left(a.report);
  const HeldLines right(b.report);
  const bool a_known = held_bytes(a.report).has_value();
  const bool b_known = held_bytes(b.report).has_value();
  return {a.report,
          b.report,
          compare_lines(left, right, a_known, b_known),
          join(left.all_ops, right.all_ops, a_known, b_known),
          compare_shapes(a.report, b.report),
          compare_categories(a, b),
          compare_ledgers(a.report, b.report)};
}

}  // namespace whyoom
