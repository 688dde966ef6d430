#include <unistd.h>

#include <algorithm>

#include "cli/aftermath.h"
#include "cli/output.h"
#include "cli/output_file.h"
#include "cli/selection.h"
#include "viewer/html/html.h"
#include "viewer/json/json.h"
#include "viewer/text/report.h"

namespace whyoom::cli {
namespace {

class ReportCommand : public Command {
 public:
  Usage usage() override {
    return {"report",
            "Show what filled the GPU, why, and what to change",
            {selection_.inputs(),
             selection_.at(),
             selection_.device(),
             selection_.rank(),
             {"--json", &json_, "", "Print JSON"},
             {"--html", &html_, "FILE", "Also write a page that needs no network, to open or to mail"}},
            {"whyoom report whyoom-traces", "whyoom report whyoom-traces --html oom.html",
             "whyoom report whyoom-traces --at peak --device 1", "whyoom report snapshot.pickle train.log"}};
  }

  int run() override {
    if (html_ == "-" && json_) throw InputError("--html - and --json cannot share standard output");
    std::optional<OutputFile> page;
    if (!html_.empty()) page.emplace(html_, kPageOutput, selection_.paths());
    Investigation source = investigate(selection_.paths(), selection_.options());
    if (page) {
      page->stream() << render_html(source);
      page->commit();
    }
    if (html_ != "-")
      print(json_ ? render_json(source.report)
                  : render_text(source.report, style_for(STDOUT_FILENO), next_step(source.report)));
    return 0;
  }

 private:
  std::string next_step(const Report& report) const {
    constexpr size_t kMostRepeated = 3;
    const std::vector<std::filesystem::path> inputs = selection_.paths();
    const auto can_be_read_again = [](const auto& input) { return is_regular_file(input) || is_directory(input); };
    if (!report.failure || report.coverage.one_moment || !html_.empty() || inputs.size() > kMostRepeated ||
        !std::ranges::all_of(inputs, can_be_read_again))
      return {};
    return report_command(inputs) + " --html oom.html";
  }

  Selection selection_;
  bool json_ = false;
  std::string html_;
};

const Registered<ReportCommand> report_registration;

}  // namespace
}  // namespace whyoom::cli
