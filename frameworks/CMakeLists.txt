folder_sources(sources)
add_library(frameworks STATIC ${sources})
target_link_libraries(frameworks PUBLIC analyzer)
