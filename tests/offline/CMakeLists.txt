add_library(offline_fixture STATIC fixture.cc)
target_link_libraries(offline_fixture PUBLIC analyzer GTest::gtest)

add_executable(offline_tests
  live_table_test.cc reader_test.cc report_test.cc survival_test.cc symbols_test.cc verdict_test.cc viewer_test.cc)
target_link_libraries(offline_tests PRIVATE
  offline_fixture viewer nlohmann_json::nlohmann_json GTest::gmock GTest::gtest_main)
gtest_discover_tests(offline_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS offline)
