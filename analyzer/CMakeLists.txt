folder_sources(sources)
add_library(analyzer STATIC ${sources})
target_link_libraries(analyzer PUBLIC importers Threads::Threads PRIVATE dw elf)
