folder_sources(sources)
add_library(analyzer STATIC ${sources})
# frameworks/ defines known_frameworks(), and the analyzer includes nothing of it.
target_link_libraries(analyzer PUBLIC importers Threads::Threads PRIVATE frameworks dw elf)
