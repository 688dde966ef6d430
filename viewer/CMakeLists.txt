folder_sources(sources)
add_library(viewer STATIC ${sources})
target_link_libraries(viewer PUBLIC analyzer nlohmann_json::nlohmann_json)
