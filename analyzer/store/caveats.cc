#include "analyzer/store/caveats.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "analyzer/symbols/ownership.h"
#include "analyzer/units.h"

namespace whyoom {
namespace {

// By framework, why its pool is not followed.
std::map<std::string, std::string> hidden_pools(const Catalog& catalog) {
  std::map<std::string, std::string> hidden;
  for (const auto& [id, module] : catalog.modules.all()) {
    if (const Library* library = find_library(module.path()); library != nullptr && library->keeps_pool) {
      hidden.emplace(library->name, "whyoom has no hook in it");
    }
  }
  for (const trace::Framework& framework : catalog.frameworks) {
    const std::string title = framework_title(framework.name());
    hidden[title] = framework.not_followed();
    if (framework.not_followed().empty()) hidden.erase(title);
  }
  return hidden;
}

bool is_from_core(const Catalog& catalog) {
  return std::ranges::count(catalog.imports, "core", &trace::Import::kind) != 0;
}

void describe_ending(const History& history, std::vector<std::string>& notes) {
  const Ending& ending = history.ending;
  if (!history.complete) {
    notes.emplace_back("The trace stops before the job did: it was cut, its journal is missing, or recording stopped.");
  } else if (ending.signal) {
    notes.push_back(fmt::format("The process was ended by signal {} ({}).", *ending.signal, strsignal(*ending.signal)));
  } else if (ending.detached) {
    notes.emplace_back("whyoom detached here, and the job ran on.");
  } else if (!ending.status && !ending.launcher_succeeded) {
    notes.emplace_back("The process has not exited normally: it was killed, or is still running.");
  }
}

}  // namespace

bool is_recording(const Catalog& catalog) {
  return catalog.imports.empty() || !catalog.process.recorder_version().empty();
}

bool has_hidden_pool(const Catalog& catalog) { return !hidden_pools(catalog).empty(); }

std::vector<std::string> list_caveats(const History& history) {
  std::vector<std::string> notes;
  const Ending& ending = history.ending;
  const Catalog& catalog = *history.catalog;
  for (const trace::Import& input : catalog.imports)
    notes.insert(notes.end(), input.caveats().begin(), input.caveats().end());
  if (is_recording(catalog)) {
    if (!is_from_core(catalog)) describe_ending(history, notes);
  } else {
    notes.emplace_back("To record all of it next time: whyoom run -- COMMAND");
  }
  if (catalog.process.attach_unix_us() != 0) {
    notes.emplace_back(
        "whyoom attached to the running job: older blocks are shown as \"before attach\", and an earlier peak is "
        "unknown.");
  }
  if (!ending.exception_types.empty() && !ending.went_well() && !ending.raised_out_of_memory()) {
    notes.push_back(fmt::format("The job ended with an uncaught {}.", ending.exception_types.front()));
  }
  if (history.lost_events != 0) {
    notes.push_back(
        fmt::format("The trace could not be written fast enough, and lacks {} of short-lived blocks. "
                    "Live blocks are exact, but the true peak may be higher.",
                    format_count(history.lost_events, "event")));
  }
  for (const auto& [framework, reason] : hidden_pools(*history.catalog)) {
    notes.push_back(
        fmt::format("{}'s pool is not followed ({}), so only its driver allocations are shown.", framework, reason));
  }
  for (const auto& [heap, audit] : history.audits) {
    notes.push_back(fmt::format(
        "The figures for GPU {} may be wrong: the framework's own differed by {} allocated and {} reserved.",
        history.catalog->heaps[heap].device(), format_signed_bytes(audit.allocated_difference()),
        format_signed_bytes(audit.reserved_difference())));
  }
  notes.insert(notes.end(), history.warnings.begin(), history.warnings.end());
  return notes;
}

}  // namespace whyoom
