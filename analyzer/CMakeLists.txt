add_library(analyzer STATIC
  analyze.cc catalog.cc caveats.cc fragmentation.cc history.cc holders.cc inputs.cc ledger.cc occupancy.cc replay.cc report.cc seal.cc
  survival.cc units.cc verdict.cc
  symbols/elf_symbols.cc symbols/function_name.cc symbols/ownership.cc symbols/python_lines.cc
  symbols/operations.cc symbols/sources.cc symbols/stacks.cc)
target_link_libraries(analyzer PUBLIC trace_format protobuf::libprotobuf-lite fmt::fmt PRIVATE dw elf)
