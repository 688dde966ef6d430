#pragma once

#include "analyzer/analyze.h"
#include "viewer/html/tables.h"
#include "viewer/text/page.h"

namespace whyoom {

// As in TimelineOptions.
struct Detail {
  size_t columns = 0;
  size_t still_columns = 0;
};

// A section of the text report, for the page to quote.
std::string section_text(void (*print)(Page&, const Report&), const Report& report);

// One process as the page draws it.
Json describe_process(Investigation& source, const Detail& detail, Tables& tables);

}  // namespace whyoom
