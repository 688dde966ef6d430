add_library(offline_fixture STATIC fixture.cc)
target_link_libraries(offline_fixture PUBLIC viewer GTest::gmock)

folder_sources(sources)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/fixture.cc)
add_executable(offline_tests ${sources})
target_link_libraries(offline_tests PRIVATE
  offline_fixture viewer nlohmann_json::nlohmann_json GTest::gmock GTest::gtest_main)
gtest_discover_tests(offline_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS offline)
