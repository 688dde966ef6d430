// A trace in the formats of other tools. docs/exports.md describes each.
#pragma once

#include <ostream>

#include "analyzer/analyze.h"
#include "viewer/wording/wording.h"

namespace whyoom {

struct ExportScope {
  Position until;             // events after it are left out
  std::optional<int> device;  // by default, all

  bool covers(int ordinal) const { return !device || ordinal == *device; }
};

void export_torch_snapshot(Investigation& source, const ExportScope& scope, std::ostream& out);
void export_perfetto(Investigation& source, const ExportScope& scope, std::ostream& out);
void export_csv(Investigation& source, const ExportScope& scope, std::ostream& out);
// Of the report's own device and moment.
void export_pprof(Investigation& source, const ExportScope& scope, std::ostream& out);

}  // namespace whyoom
