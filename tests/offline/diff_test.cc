#include "analyzer/compare/diff.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "analyzer/compare/line_match.h"
#include "tests/offline/pool_job.h"
#include "viewer/text/diff.h"

namespace whyoom {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Diff, FollowsLinesAcrossEditsAndMachines) {
  PoolJob before;
  before.at("/home/a/train.py", 10, "model = build()", "Fill");
  before.tensor(kGiB);
  before.at("/home/a/train.py", 11, "batch = load(32)", "Copy");
  before.tensor(2 * kGiB);
  PoolJob after;
  after.set("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:512");
  after.at("/srv/job/train.py", 10, "average = copy(model)", "Clone");
  after.tensor(5 * kGiB);
  after.at("/srv/job/train.py", 11, "model = build()", "Fill");
  after.tensor(kGiB);
  after.at("/srv/job/train.py", 20, "batch = load(64)", "Copy");
  after.tensor(4 * kGiB);
  Investigation a = before.succeed();
  Investigation b = after.fail(8 * kGiB);

  const Diff diff = compare_runs(a, b);
  std::vector<std::tuple<std::string, uint32_t, int64_t>> lines;
  lines.reserve(diff.lines.size());
  for (const DiffRow& row : diff.lines)
    lines.emplace_back(say(row.name), row.a.frame.value_or(Frame()).line, *row.delta());
  EXPECT_THAT(lines, ElementsAre(std::tuple("train.py:10", 0, 5 * kGiB), std::tuple("train.py:20", 11, 2 * kGiB),
                                 std::tuple("train.py:11", 10, 0)));
  EXPECT_EQ(say(diff.ops.front().name), "Clone");
  EXPECT_THAT(to_json(diff).at("summary").get<std::string>(),
              HasSubstr("B holds 7 GiB more than A. The largest increase is 5 GiB at train.py:10, led by Clone."));
  EXPECT_THAT(to_json(compare_runs(b, a)).at("summary").get<std::string>(),
              HasSubstr("A holds 7 GiB more than B. The largest increase is 5 GiB at train.py:10"));
  EXPECT_EQ(to_json(diff).at("settings").at(0).at("b"), "max_split_size_mb:512");
  int64_t change_of_card = 0;
  for (const DiffRow& row : diff.ledger) change_of_card += row.delta().value();
  EXPECT_EQ(change_of_card, 0);
}

// A snapshot has no source text. Code is added above the function and inside it, and one line grows.
TEST(Diff, LinesWithoutTextAreMatchedByOrderAndSize) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::vector<HeldLine> a;
    std::vector<HeldLine> b;
    const size_t count = 3 + random() % 10;
    const size_t inserted_before = random() % count;
    const size_t grown = (inserted_before + 1 + random() % (count - 1)) % count;
    uint32_t shift = random() % 5;
    for (uint32_t index = 0; index < count; ++index) {
      a.push_back({{"train", "/a/train.py", 10 + index}, "", 1000 + uint64_t{index}, 1 + index});
      shift += index == inserted_before;
      b.push_back(
          {{"train", "/b/train.py", 10 + index + shift}, "", a.back().bytes * (index == grown ? 2 : 1), 1 + index});
    }
    std::vector<std::optional<size_t>> same(count);
    std::iota(same.begin(), same.end(), 0);
    ASSERT_EQ(match_lines(a, b), same) << seed;
  }
}

}  // namespace
}  // namespace whyoom
