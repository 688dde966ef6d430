#pragma once

#include "analyzer/store/history.h"

namespace whyoom {

// Whether whyoom was in the job, whatever has been joined to its trace since.
bool is_recording(const Catalog& catalog);

// Whether a framework in the process keeps a pool that is not followed.
bool has_hidden_pool(const Catalog& catalog);

// What the trace lacks, and how the job ended, as sentences.
std::vector<std::string> list_caveats(const History& history);

}  // namespace whyoom
