// Prints the merged stack of each block that is live at the end of a trace, as JSON, by the block's size.
#include <iostream>
#include <nlohmann/json.hpp>

#include "analyzer/memory/ledger.h"

int main(int /*argc*/, char** argv) try {
  using namespace whyoom;
  const TraceStore history(std::make_unique<TraceFile>(argv[1]));
  Stacks& stacks = history.stacks();
  nlohmann::json by_size;
  for (const LiveBlock& live : live_blocks(history.replay_to(history.end.position), 0)) {
    nlohmann::json& frames = by_size[std::to_string(live.block.requested)];
    for (const Frame& frame : stacks[live.block.site].stack)
      frames.push_back({frame.file, frame.line, frame.function, frame.module});
  }
  std::cout << by_size;
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
