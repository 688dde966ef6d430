folder_sources(sources)
add_library(importers STATIC ${sources})
target_link_libraries(importers PUBLIC trace_format protobuf::libprotobuf-lite fmt::fmt PRIVATE archive re2 dw elf)
