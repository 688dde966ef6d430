#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/offline/fixture.h"
#include "viewer/json/json.h"
#include "viewer/text/report.h"

namespace whyoom {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

Report failure_in(const std::string& file) {
  Job job(file);
  job.segment(15 * kGiB, 15 * kGiB, 2);
  job.sample();
  job.refuse(Job::kPool, 1000 * kMiB);
  job.exit(1);
  return job.report();
}

TEST(Text, TheFirstLinesAnswer) {
  const std::string text = render_text(failure_in("/src/train.py"), {});
  EXPECT_THAT(text,
              StartsWith("Out of memory on GPU 0 after 0.0 ms: 1000 MiB requested, 512 MiB free.\n\nCause: capacity."));
  EXPECT_THAT(text, HasSubstr("train.py:2 holds 15 GiB (94% of the card)"));
  EXPECT_THAT(text, Not(HasSubstr("█")));
  EXPECT_THAT(render_text(failure_in("train.py"), {.bars = true}), HasSubstr("█"));
}

TEST(Viewer, AJobsNamesCannotDriveATerminal) {
  const Report report = failure_in("größe\"\\\x1b[2J\r\n\xc2\x9b\xff.py");
  for (const std::string& output : {render_text(report, {}), render_json(report)}) {
    for (const char* raw : {"\x1b", "\r", "\xc2\x9b", "\xff"}) EXPECT_THAT(output, Not(HasSubstr(raw)));
  }
  EXPECT_THAT(render_text(report, {}), HasSubstr(R"(größe"\\x1b[2J\r\n)"));
}

TEST(Json, HasTheDocumentedKeys) {
  const auto json = nlohmann::json::parse(render_json(failure_in("train.py")));
  EXPECT_EQ(json.at("schema"), 1);
  EXPECT_EQ(json.at("verdict").at("cause"), "capacity");
  EXPECT_TRUE(json.at("verdict").at("pattern").is_null());
  EXPECT_EQ(json.at("failure").at("memory"), "device");
  EXPECT_EQ(json.at("failure").at("requested_bytes"), 1000 * kMiB);
  EXPECT_EQ(json.at("failure").at("frames").at(0).at("line"), 4);
  EXPECT_EQ(json.at("devices").at(0).at("peak").at("reserved_bytes"), 15 * kGiB);
  EXPECT_EQ(json.at("devices").at(0).at("ledger").at(0).at("name"), "live tensors");
  EXPECT_EQ(json.at("holders").at(0).at("frames").at(0).at("file"), "train.py");
}

TEST(Units, SizesAndTimes) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(1536), "1.50 KiB");
  EXPECT_EQ(format_bytes(kGiB - 1), "1.00 GiB");
  EXPECT_EQ(format_bytes(85'017'493'504), "79.2 GiB");
  EXPECT_EQ(format_bytes(~uint64_t{0}), "16 EiB");
  EXPECT_EQ(parse_duration("1.5"), 1'500'000);
  EXPECT_EQ(parse_duration("2m"), 120'000'000);
  for (const char* bad : {"", "-1", "nan", "1d", "1e99"}) EXPECT_EQ(parse_duration(bad), std::nullopt) << bad;
}

}  // namespace
}  // namespace whyoom
