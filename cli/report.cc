#include <unistd.h>

#include "cli/output.h"
#include "cli/selection.h"
#include "viewer/json.h"
#include "viewer/text.h"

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
             {"--json", &json_, "", "Print JSON"}},
            {"whyoom report whyoom-traces", "whyoom report whyoom-traces --at peak --device 1",
             "whyoom report snapshot.pickle train.log"}};
  }

  int run() override {
    const Report report = analyze(selection_.paths(), selection_.options());
    print(json_ ? render_json(report) : render_text(report, style_for(STDOUT_FILENO)));
    return 0;
  }

 private:
  Selection selection_;
  bool json_ = false;
};

const Registered<ReportCommand> registered;

}  // namespace
}  // namespace whyoom::cli
