// Works out what a trace lacks, as flags and as notes for the reader.
#include <algorithm>
#include <cstring>

#include "analyzer/store/trace_store.h"

namespace whyoom {
namespace {

// By framework, why its pool is not followed; empty if there is no hook for it.
std::map<std::string, std::string> hidden_pools(const Catalog& catalog) {
  std::map<std::string, std::string> hidden;
  for (const auto& [id, module] : catalog.modules.all()) {
    const Library* library = find_library(module.path());
    if (library != nullptr && library->keeps_pool) hidden.emplace(library->name, "");
  }
  for (const trace::Framework& framework : catalog.frameworks) {
    const std::string title(title_of(framework.name()));
    hidden[title] = framework.not_followed();
    if (framework.not_followed().empty()) hidden.erase(title);
  }
  return hidden;
}

Message describe_ending(const TraceStore& store) {
  const Ending& ending = store.ending;
  if (!store.coverage.recorded) return "note.not_recorded";
  if (std::ranges::contains(store.catalog.imports, "core", &trace::Import::kind)) return {};
  if (store.coverage.ends_early) return "note.ends_early";
  if (ending.signal) return {"note.signal", *ending.signal, strsignal(*ending.signal)};
  if (ending.detached) return "note.detached";
  return !ending.status && !ending.launcher_succeeded ? "note.no_exit" : Message();
}

}  // namespace

void TraceStore::measure_coverage(bool has_end) {
  coverage.recorded = catalog.imports.empty() || !catalog.process.recorder_version().empty();
  coverage.one_moment = !coverage.recorded && std::ranges::all_of(catalog.imports, &trace::Import::one_moment);
  coverage.starts_late = catalog.process.attach_unix_us() != 0 || (thinned && !thinned->summarised) ||
                         std::ranges::any_of(catalog.imports, &trace::Import::starts_late);
  coverage.thinned = thinned.has_value();
  coverage.ends_early = !has_end;
  coverage.pool_hidden = !hidden_pools(catalog).empty();
}

std::vector<Message> TraceStore::caveats() const {
  std::vector<Message> all;
  for (const trace::Import& input : catalog.imports) {
    for (const std::string& caveat : input.caveats()) all.emplace_back("input.text", caveat);
  }
  if (const Message end = describe_ending(*this)) all.push_back(end);
  if (catalog.process.attach_unix_us() != 0) all.emplace_back("note.attached");
  if (!ending.exception_types.empty() && !ending.went_well() && !ending.raised_out_of_memory())
    all.emplace_back("note.uncaught", ending.exception_types.front());
  if (coverage.lost_events != 0) all.emplace_back("note.lost_events", coverage.lost_events);
  for (const auto& [framework, reason] : hidden_pools(catalog)) all.emplace_back("note.pool_hidden", framework, reason);
  for (const auto& [heap, audit] : audits) {
    all.emplace_back("note.audit", catalog.heaps[heap].device(), audit.allocated_difference(),
                     audit.reserved_difference());
  }
  for (const std::string& warning : warnings) all.emplace_back("input.text", warning);
  if (thinned) {
    all.emplace_back(thinned->summarised ? "note.thinned" : "note.lacks_start", thinned->since.time, thinned->events,
                     nonzero(thinned->refusals));
  }
  return all;
}

}  // namespace whyoom
