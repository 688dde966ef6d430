#include "viewer/text/diff.h"

#include <unistd.h>

#include "cli/output.h"
#include "cli/output_file.h"
#include "cli/selection.h"
#include "viewer/html/html.h"

namespace whyoom::cli {
namespace {

class DiffCommand : public Command {
 public:
  Usage usage() override {
    return {"diff",
            "Show what one run holds that another does not",
            {{"a", &a_, "PATH", "The run to compare with: a trace, a folder of them, a snapshot or a log", true},
             {"b", &b_, "PATH", "The run in question", true},
             selection_.at(),
             selection_.device(),
             selection_.rank(),
             {"--json", &json_, "", "Print JSON"},
             {"--html", &html_, "FILE", "Also write a page that needs no network"}},
            {"whyoom diff fits/ fails/", "whyoom diff before.whyoom after.whyoom --at end"}};
  }

  int run() override {
    if (a_ == "-" && b_ == "-") throw InputError("only one of the two runs can come from standard input");
    if (html_ == "-" && json_) throw InputError("--html - and --json cannot share standard output");
    std::optional<OutputFile> page;
    if (!html_.empty()) page.emplace(html_, kPageOutput, std::vector<std::filesystem::path>{a_, b_});
    ReportOptions options = selection_.options();
    options.depth = Depth::kPatterns;
    Investigation a = investigate({a_}, options);
    Investigation b = investigate({b_}, options);
    const Diff diff = compare_runs(a, b);
    if (page) {
      page->stream() << render_diff_html(to_json(diff), a, b);
      page->commit();
    }
    if (html_ != "-") print(json_ ? dump_json(to_json(diff)) : render_text(diff, style_for(STDOUT_FILENO)));
    return 0;
  }

 private:
  Selection selection_;
  std::string a_;
  std::string b_;
  std::string html_;
  bool json_ = false;
};

const Registered<DiffCommand> diff_registration;

}  // namespace
}  // namespace whyoom::cli
