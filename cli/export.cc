#include "viewer/export/export.h"

#include <algorithm>
#include <iostream>

#include "analyzer/store/processes.h"
#include "cli/output_file.h"
#include "cli/selection.h"

namespace whyoom::cli {
namespace {

struct Format {
  const char* name;
  void (*write)(Investigation&, const ExportScope&, std::ostream&);
  OutputKind output;
};

using namespace std::string_view_literals;

// PyTorch's own snapshots have a frame opcode in third place, and gzip's own files a name or a time.
bool is_own_snapshot(std::string_view start) { return start.starts_with("\x80\x04}"); }
bool is_own_profile(std::string_view start) { return start.starts_with("\x1f\x8b\x08\0\0\0\0\0"sv); }
bool is_own_table(std::string_view start) { return start.starts_with("time,device,layer,"); }
bool is_own_timeline(std::string_view start) { return start.starts_with('\n') && start.find("P\x01") == 2; }

constexpr Format kFormats[] = {{"torch-snapshot", export_torch_snapshot, {"a snapshot", nullptr, is_own_snapshot}},
                               {"perfetto", export_perfetto, {"a Perfetto trace", ".pftrace", is_own_timeline}},
                               {"pprof", export_pprof, {"a profile", ".pb.gz", is_own_profile}},
                               {"csv", export_csv, {"a table", ".csv", is_own_table}}};

// Before teardown, unless a peak or the failure came in it.
Position end_of_work(const TraceStore& store) {
  Position end = store.end.position;
  for (const auto& [ordinal, device] : store.devices) end = std::max(end, device.peak.value_or(Moment()).position);
  return store.refusals.failure ? std::max(end, store.refusals.failure->moment.position) : end;
}

class ExportCommand : public Command {
 public:
  Usage usage() override {
    Option format{"--format", &format_, "FORMAT", "What to write", true};
    for (const Format& known : kFormats) format.choices.emplace_back(known.name);
    Option at = selection_.at();
    at.help = "failure, peak, end, or a time such as 90s: where the export stops, or the moment of a pprof profile";
    Option device = selection_.device();
    device.help = "Only this GPU (default: all; for pprof, the one that failed, else the fullest)";
    return {"export",
            "Convert a recording for memory_viz, Perfetto, pprof or a spreadsheet",
            {selection_.inputs(),
             format,
             {"-o,--output", &output_, "FILE", "The file to write, or - for standard output", true},
             at,
             device,
             selection_.rank()},
            {"whyoom export whyoom-traces --format torch-snapshot -o snapshot.pickle",
             "whyoom export whyoom-traces --format pprof --at peak -o peak.pb.gz"}};
  }

  int run() override {
    const Format& format = *std::ranges::find(kFormats, format_, &Format::name);
    ReportOptions options = selection_.options();
    options.depth = format.write == export_perfetto ? Depth::kPatterns : Depth::kCause;
    OutputFile output(output_, format.output, selection_.paths());
    Investigation source = investigate(selection_.paths(), options);
    if (source.report.coverage.one_moment && (format.write == export_perfetto || source.report.holders.empty())) {
      throw InputError(source.report.process.trace + " shows no " +
                       (source.report.holders.empty() ? "blocks" : "history") + " to export");
    }
    const Position until = options.moment ? source.moment.position : end_of_work(*source.store);
    format.write(source, {until, options.device}, output.stream());
    output.commit();
    if (const size_t count = source.report.processes.size(); count > 1 && !options.rank) {
      std::cerr << "whyoom: exported rank " << source.report.process.rank << ", one of " << count
                << " processes; --rank chooses another\n";
    }
    return 0;
  }

 private:
  Selection selection_;
  std::string format_;
  std::string output_;
};

const Registered<ExportCommand> export_registration;

}  // namespace
}  // namespace whyoom::cli
