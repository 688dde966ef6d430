add_library(viewer STATIC json.cc names.cc terminal.cc text.cc)
target_link_libraries(viewer PUBLIC analyzer PRIVATE nlohmann_json::nlohmann_json)
