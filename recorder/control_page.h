// The job's side of its control page.
#pragma once

#include <filesystem>

#include "trace_format/control.h"

namespace whyoom::recorder {

// Unique, and says whose it is.
std::string private_name(std::string_view prefix);

// Null where no file can be mapped. Also clears away what killed jobs have left. Commands ignore it until it has its
// magic.
ControlPage* make_control_page();
// Makes the file again if something has deleted it.
void renew_control_page(ControlPage* page);
void remove_control_page();

}  // namespace whyoom::recorder
