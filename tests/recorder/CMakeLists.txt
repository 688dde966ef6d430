add_library(plugin_small_frame MODULE plugin.c)
add_library(plugin_large_frame MODULE plugin.c)
target_compile_definitions(plugin_small_frame PRIVATE FRAME_BYTES=200)
target_compile_definitions(plugin_large_frame PRIVATE FRAME_BYTES=2000)
set_target_properties(plugin_large_frame PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_executable(recorder_tests journal_test.cc native_stack_test.cc)
target_compile_definitions(recorder_tests PRIVATE
  SMALL_PLUGIN="$<TARGET_FILE:plugin_small_frame>" LARGE_PLUGIN="$<TARGET_FILE:plugin_large_frame>")
add_dependencies(recorder_tests plugin_small_frame plugin_large_frame)
target_link_libraries(recorder_tests PRIVATE recorder offline_fixture GTest::gtest_main)
gtest_discover_tests(recorder_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS recorder)
