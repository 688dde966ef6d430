#include "analyzer/compare/line_match.h"

#include <algorithm>
#include <functional>

namespace whyoom {
namespace {

// Aligning takes time in the product of the two sides.
constexpr size_t kMostPairsAligned = size_t{1} << 20;

std::string file_name(const Frame& frame) { return base_name(frame.file.empty() ? frame.module : frame.file); }

int64_t place(const Frame& frame) { return frame.line != 0 ? frame.line : static_cast<uint32_t>(frame.offset); }

// An edit to a size or an argument leaves the start of a statement as it was.
bool start_alike(std::string_view a, std::string_view b) {
  const auto head = [](std::string_view text) { return text.substr(0, text.find_first_of("(=")); };
  return head(a) == head(b);
}

// 0: they are not the same line.
int likeness(const HeldLine& a, const HeldLine& b, int64_t usual_shift) {
  const bool have_text = !a.frame.source.empty() && !b.frame.source.empty();
  if (have_text && !start_alike(a.frame.source, b.frame.source)) return 0;
  const bool same_text = have_text && a.frame.source == b.frame.source;
  const bool in_step = place(b.frame) - place(a.frame) == usual_shift;
  return 4 * same_text + 3 * (a.bytes == b.bytes) + 2 * in_step + have_text + (a.count == b.count) +
         (!a.op.empty() && a.op == b.op);
}

class Matcher {
 public:
  Matcher(const std::vector<HeldLine>& a, const std::vector<HeldLine>& b)
      : a_(a), b_(b), partners_(a.size()), taken_(b.size()) {}

  std::vector<std::optional<size_t>> match() && {
    std::map<std::string, int> sides_by_file;
    for (const HeldLine& line : a_) sides_by_file[file_name(line.frame)] |= 1;
    for (const HeldLine& line : b_) sides_by_file[file_name(line.frame)] |= 2;
    // The path tells apart files of one name, where it has not changed.
    const auto by_path = [](const Frame& frame) { return frame.file + '\n' + frame.module + '\n' + frame.function; };
    const auto by_name = [](const Frame& frame) { return file_name(frame) + '\n' + frame.function; };
    pass([&](const Frame& frame) { return frame.source.empty() ? "" : by_path(frame) + '\n' + frame.source; });
    pass([&](const Frame& frame) { return frame.source.empty() ? "" : by_name(frame) + '\n' + frame.source; });
    pass([](const Frame& frame) { return frame.source; });
    // Lines that were edited, or whose text is not known; and last, those in a file that was renamed.
    pass(by_path);
    pass(by_name);
    pass([&](const Frame& frame) { return sides_by_file[file_name(frame)] == 3 ? "" : frame.function; });
    return std::move(partners_);
  }

 private:
  using Indices = std::vector<size_t>;

  // Aligns the unmatched lines that have the same key, unless it is empty.
  void pass(const std::function<std::string(const Frame&)>& key) {
    std::map<std::string, std::pair<Indices, Indices>> groups;
    for (size_t index = 0; index < a_.size(); ++index) {
      if (!partners_[index]) groups[key(a_[index].frame)].first.push_back(index);
    }
    for (size_t index = 0; index < b_.size(); ++index) {
      if (!taken_[index]) groups[key(b_[index].frame)].second.push_back(index);
    }
    groups.erase("");
    for (auto& [name, group] : groups) {
      std::ranges::sort(group.first, {}, [&](size_t index) { return place(a_[index].frame); });
      std::ranges::sort(group.second, {}, [&](size_t index) { return place(b_[index].frame); });
      align(group.first, group.second);
    }
  }

  // How far most of the lines have moved.
  int64_t find_shift(const Indices& left, const Indices& right) const {
    std::map<int64_t, uint64_t> votes;
    for (const size_t from : left) {
      for (const size_t to : right) {
        votes[place(b_[to].frame) - place(a_[from].frame)] +=
            1 + 2 * (a_[from].bytes == b_[to].bytes) + (a_[from].count == b_[to].count);
      }
    }
    return std::ranges::max_element(votes, {},
                                    [](const auto& vote) { return std::pair(vote.second, -std::abs(vote.first)); })
        ->first;
  }

  void pair(size_t from, size_t to) {
    partners_[from] = to;
    taken_[to] = true;
  }

  // The most alike pairing that keeps both sides in order.
  void align(const Indices& left, const Indices& right) {
    if (left.empty() || right.empty()) return;
    if (left.size() * right.size() > kMostPairsAligned) {
      for (size_t index = 0; index < std::min(left.size(), right.size()); ++index) pair(left[index], right[index]);
      return;
    }
    const int64_t shift = find_shift(left, right);
    std::vector best(left.size() + 1, std::vector<int>(right.size() + 1));
    const auto score = [&](size_t row, size_t column) { return likeness(a_[left[row]], b_[right[column]], shift); };
    for (size_t row = left.size(); row-- > 0;) {
      for (size_t column = right.size(); column-- > 0;) {
        best[row][column] =
            std::max({score(row, column) + best[row + 1][column + 1], best[row + 1][column], best[row][column + 1]});
      }
    }
    for (size_t row = 0, column = 0; row < left.size() && column < right.size();) {
      if (score(row, column) != 0 && best[row][column] == score(row, column) + best[row + 1][column + 1]) {
        pair(left[row++], right[column++]);
      } else {
        ++(best[row][column] == best[row + 1][column] ? row : column);
      }
    }
  }

  const std::vector<HeldLine>& a_;
  const std::vector<HeldLine>& b_;
  std::vector<std::optional<size_t>> partners_;
  std::vector<bool> taken_;
};

}  // namespace

std::vector<std::optional<size_t>> match_lines(const std::vector<HeldLine>& a, const std::vector<HeldLine>& b) {
  return Matcher(a, b).match();
}

}  // namespace whyoom
