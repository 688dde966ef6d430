#include "viewer/text/remedies.h"

#include "analyzer/explain/advice/remedies.h"
#include "viewer/text/whatif.h"

namespace whyoom {

void add_remedies(Json& json, const Report& report) {
  Json& section = json["remedies"];
  if (!report.remedies) return;
  Json fixes = Json::array();
  for (const Remedy& fix : report.remedies->fixes) {
    fixes.push_back({{"text", fix.text},
                     {"environment", fix.environment},
                     {"limit_bytes", to_json(fix.limit)},
                     {"replay", to_json(fix.replay)}});
  }
  section = {{"fixes", fixes},
             {"trials", to_json(report.remedies->trials)},
             {"not_replayed", to_json(report.remedies->not_replayed)}};
}

}  // namespace whyoom
