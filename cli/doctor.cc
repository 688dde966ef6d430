#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/checkup/checkup.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/recording_options.h"
#include "viewer/text/terminal.h"

namespace whyoom::cli {
namespace {

Piece mark(Finding::Status status) {
  if (status == Finding::Status::kWorks) return {"works", Ink::kGood};
  return status == Finding::Status::kLimited ? Piece{"limited", Ink::kAccent} : Piece{"fails", Ink::kAlarm};
}

std::string as_text(const Findings& findings) {
  Page page(style_for(STDOUT_FILENO));
  for (const Finding& finding : findings) {
    Piece label = mark(finding.status);
    label.text = fmt::format("{:<17}{:<9}", finding.subject, label.text);
    page.prose({finding.detail}, label);
    if (!finding.remedy.empty()) page.prose({finding.remedy, Ink::kBold}, {std::string(label.text.size(), ' ')});
  }
  return std::move(page).finish();
}

std::string as_json(const Findings& findings) {
  using Json = nlohmann::ordered_json;
  Json checks = Json::array();
  for (const Finding& finding : findings) {
    checks.push_back({{"subject", finding.subject},
                      {"status", mark(finding.status).text},
                      {"detail", inert(finding.detail)},
                      {"remedy", finding.remedy.empty() ? Json() : Json(finding.remedy)}});
  }
  return Json{{"schema", 1}, {"checks", checks}}.dump(2) + '\n';
}

class Doctor : public Command {
 public:
  Usage usage() override {
    return {"doctor",
            "Say what will and will not work on this machine, and what to do about it",
            {{"--python", &python_, "PATH", "The job's interpreter (default: python on PATH)"},
             recording_.output(),
             {"--json", &json_, "", "Print JSON"}},
            {"whyoom doctor", "whyoom doctor --python .venv/bin/python"}};
  }

  int run() override {
    const PythonEnvironment python = check_python(python_);
    Findings findings = check_machine(recording_.folder(), python.folders);
    findings.insert(findings.end(), python.findings.begin(), python.findings.end());
    print(json_ ? as_json(findings) : as_text(findings));
    return 0;
  }

 private:
  std::string python_;
  RecordingOptions recording_;
  bool json_ = false;
};

const Registered<Doctor> doctor_registration;

}  // namespace
}  // namespace whyoom::cli
