#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "analyzer/monitor.h"
#include "analyzer/phases/step_log.h"
#include "tests/offline/fixture.h"

namespace whyoom {
namespace {

// An imaginary training script. Each site is one line of train.py, above which a framework's frame may lie.
class Script : public Job {
 public:
  static constexpr uint32_t kWeights = 10, kInput = 11, kLayer = 12, kLoss = 13, kBackward = 14, kKeep = 15;

  explicit Script(uint16_t heap = kPool) : heap_(heap) {
    define(kWeights, "torch/nn/modules/linear.py", "__init__");
    define(kLayer, "torch/nn/modules/linear.py", "forward");
    define(kBackward, "torch/autograd/__init__.py", "backward");
    for (uint32_t line : {kInput, kLoss, kKeep}) define(line);
    for (uint32_t line = 20; line < 30; ++line) define(line);
    sample();
  }

  uint64_t make(uint32_t line, uint64_t bytes) { return allocate(heap_, bytes, line); }
  void drop(uint64_t address) { free(heap_, address); }

  // `lines` are those of one layer.
  void step(uint64_t bytes, int layers, bool trains, const std::vector<uint32_t>& lines = {kLayer}) {
    std::vector<uint64_t> blocks = {make(kInput, bytes / 64)};
    for (int layer = 0; layer < layers; ++layer) {
      for (const uint32_t line : lines) blocks.push_back(make(line, bytes));
    }
    blocks.push_back(make(kLoss, 512));
    for (; !blocks.empty(); blocks.pop_back()) {
      if (trains) drop(make(kBackward, bytes));
      drop(blocks.back());
    }
  }

  Report fail(uint32_t line, uint64_t bytes) {
    refuse(heap_, bytes, [&](trace::Refusal& refusal) { refusal.set_site(line); });
    exit(1);
    return report();
  }

  Report end() {
    exit(0);
    return report();
  }

 private:
  void define(uint32_t line, const std::string& file = "", const std::string& function = "") {
    note([&](trace::Note& note) {
      trace::NamedStack& stack = *note.mutable_named_stack();
      stack.set_id(line);
      const auto add = [&](const std::string& path, const std::string& name) {
        stack.add_file(path);
        stack.add_function(name);
        stack.add_line(line);
        stack.add_is_native(false);
      };
      if (!file.empty()) add("/site-packages/" + file, function);
      add("train.py", "main");
    });
    note([&](trace::Note& note) {
      note.mutable_site()->set_id(line);
      note.mutable_site()->set_named_stack(line);
    });
  }

  uint16_t heap_;
};

struct RandomJob {
  explicit RandomJob(uint32_t seed) : random(seed) {}

  int between(int least, int most) { return std::uniform_int_distribution(least, most)(random); }
  // Training or not, with a model class or with plain functions, on a pool or straight on the driver.
  void step() { script.step(between(1, 8) * kMiB, layers, trains, lines); }

  std::mt19937 random;
  int steps = between(20, 60);
  int layers = between(3, 12);
  bool trains = between(0, 1) != 0;
  std::vector<uint32_t> lines = between(0, 1) != 0 ? std::vector{Script::kLayer} : std::vector<uint32_t>{20, 21, 22};
  Script script{between(0, 1) != 0 ? Job::kPool : Job::kDriver};
};

TEST(Diagnosis, CountsTheStepsOfAnyHealthyLoopAndRaisesNothing) {
  for (uint32_t seed = 0; seed < 40; ++seed) {
    RandomJob job(seed);
    const size_t queue_length = job.between(0, 6);
    std::deque<uint64_t> queue;
    for (int layer = 0; layer < job.layers; ++layer) job.script.make(Script::kWeights, 4 * kMiB);
    for (int step = 0; step < job.steps; ++step) {
      job.step();
      queue.push_back(job.script.make(Script::kKeep, job.between(1, 64) * kMiB));
      if (queue.size() <= queue_length) continue;
      job.script.drop(queue.front());
      queue.pop_front();
    }
    const Report report = job.script.end();
    EXPECT_EQ(report.diagnosis->step_count, job.steps) << seed;
    EXPECT_TRUE(report.diagnosis->findings.empty()) << seed;
    EXPECT_EQ(report.verdict.pattern, "") << seed;
  }
}

TEST(Diagnosis, MeasuresALeakInAnyLoop) {
  for (uint32_t seed = 0; seed < 40; ++seed) {
    RandomJob job(seed);
    const int every = job.between(1, 3);
    const uint64_t per_step = job.between(16, 64) * kMiB;
    for (int step = 0; step < job.steps; ++step) {
      job.step();
      if (step % every == 0) job.script.make(Script::kKeep, every * per_step);
    }
    const Report report = job.script.end();
    ASSERT_EQ(report.verdict.pattern, "leak") << seed;
    EXPECT_EQ(report.verdict.cause, Cause::kNone);
    EXPECT_EQ(report.verdict.line->line, Script::kKeep) << seed;
    EXPECT_EQ(report.diagnosis->growth->bytes_per_step, per_step) << seed;
    EXPECT_EQ(report.diagnosis->step_count, job.steps) << seed;
  }
}

TEST(Diagnosis, TheLayersOfAFirstForwardPassAreNoLeak) {
  Script script(Job::kDriver);
  script.make(Script::kInput, kMiB);
  for (int layer = 0; layer < 30; ++layer) script.make(Script::kLayer, 512 * kMiB);
  const Report report = script.fail(Script::kLayer, kGiB);
  EXPECT_EQ(report.verdict.pattern, "activations");
  EXPECT_FALSE(report.diagnosis->failed_step);
}

TEST(Diagnosis, NamesNoPatternForMemoryOfNoKnownKind) {
  Script script(Job::kDriver);
  for (uint32_t line = 20; line < 30; ++line) script.make(line, (1500 + line) * kMiB);
  const Report report = script.fail(Script::kKeep, kGiB);
  EXPECT_EQ(report.verdict.cause, Cause::kCapacity);
  EXPECT_EQ(report.verdict.pattern, "");
  EXPECT_FALSE(report.diagnosis->category_bytes);
}

TEST(Diagnosis, ATraceThatStartsInMidStepHasGrowthButNoStepNumber) {
  Script script(Job::kDriver);
  script.note([](trace::Note& note) { note.mutable_gap()->set_lost_events(1000); });
  script.drop(script.make(Script::kLoss, 512));
  script.drop(script.make(Script::kBackward, kMiB));
  for (int step = 0; step < 30; ++step) {
    script.make(Script::kKeep, 512 * kMiB);
    script.step(kMiB, 4, true);
  }
  const Report report = script.fail(Script::kKeep, kGiB);
  EXPECT_EQ(report.verdict.pattern, "leak");
  EXPECT_EQ(report.diagnosis->growth->bytes_per_step, 512 * kMiB);
  EXPECT_FALSE(report.diagnosis->failed_step);
}

TEST(StepLog, StaysSmallAndKeepsTheExtremes) {
  StepLog log;
  constexpr uint64_t kSteps = 5 * StepLog::kMostEntries;
  for (uint64_t step = 1; step <= kSteps; ++step) {
    log.begin_step(step, 100);
    log.observe(step == 12346 ? 999 : step == 54322 ? 1 : 200);
  }
  const std::vector<Step> steps = log.all();
  EXPECT_LE(steps.size(), StepLog::kMostEntries);
  EXPECT_EQ(log.current().number, kSteps);
  EXPECT_EQ(std::ranges::max(steps, {}, &Step::peak).peak, 999);
  EXPECT_EQ(std::ranges::min(steps, {}, &Step::floor).floor, 1);
}

TEST(Monitor, SeesALeakAndNotASawtooth) {
  for (const int cleared_every : {1000, 7}) {
    Script script(Job::kDriver);
    std::vector<uint64_t> kept;
    for (int step = 1; step <= 100; ++step) {
      script.step(kMiB, 4, true);
      kept.push_back(script.make(Script::kKeep, 64 * kMiB));
      for (; step % cleared_every == 0 && !kept.empty(); kept.pop_back()) script.drop(kept.back());
    }
    const ScratchFile file(script.bytes());
    const std::optional<Growth> growth = Monitor(file.path()).look(true).devices.at(0).growth;
    ASSERT_EQ(growth.has_value(), cleared_every == 1000);
    if (!growth) continue;
    EXPECT_EQ(growth->bytes_per_step, 64 * kMiB);
    const uint64_t blocks_left = (Job::kCard - Job::kContext) / (64 * kMiB) - 100;
    EXPECT_NEAR(*growth->steps_left, blocks_left, 1);
  }
}

TEST(Diagnosis, FillingAListOrBuildingLayersTakesNoSteps) {
  for (const uint32_t line : {Script::kWeights, Script::kKeep}) {
    Script script;
    for (int block = 0; block < 100; ++block) script.make(line, 150 * kMiB);
    const Report report = script.fail(line, kGiB);
    EXPECT_EQ(report.diagnosis->step_count, 0) << line;
    EXPECT_FALSE(report.diagnosis->failed_step) << line;
  }
}

}  // namespace
}  // namespace whyoom
