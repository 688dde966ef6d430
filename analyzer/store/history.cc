#include "analyzer/store/history.h"

#include "analyzer/store/scanner.h"

namespace whyoom {

History read_history(std::unique_ptr<TraceFile> file, std::optional<uint64_t> time) {
  History history = empty_history(std::move(file));
  Scanner(history, time).scan_new_chunks();
  return history;
}

}  // namespace whyoom
