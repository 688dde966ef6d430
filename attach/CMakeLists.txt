folder_sources(sources)
add_library(attach STATIC ${sources})
target_link_libraries(attach PUBLIC trace_format fmt::fmt)
