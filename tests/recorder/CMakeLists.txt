add_library(plugin_small_frame MODULE plugin.c)
add_library(plugin_large_frame MODULE plugin.c)
target_compile_definitions(plugin_small_frame PRIVATE FRAME_BYTES=200)
target_compile_definitions(plugin_large_frame PRIVATE FRAME_BYTES=2000)
set_target_properties(plugin_large_frame PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_executable(recorder_tests
  core_image_test.cc host_test.cc journal_test.cc thinning_test.cc version_1_test.cc
  writer_fixture.cc)
target_compile_definitions(recorder_tests PRIVATE WHYOOM_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(recorder_tests PRIVATE recorder offline_fixture GTest::gmock GTest::gtest_main)

add_executable(native_stack_tests native_stack_test.cc)
target_compile_definitions(native_stack_tests PRIVATE
  SMALL_PLUGIN="$<TARGET_FILE:plugin_small_frame>" LARGE_PLUGIN="$<TARGET_FILE:plugin_large_frame>")
add_dependencies(native_stack_tests plugin_small_frame plugin_large_frame)
target_link_libraries(native_stack_tests PRIVATE recorder GTest::gtest_main)

foreach(tests recorder_tests native_stack_tests)
  gtest_discover_tests(${tests} DISCOVERY_MODE PRE_TEST PROPERTIES LABELS recorder)
endforeach()

add_library(long_job_pool SHARED long_job_pool.cc)
target_link_libraries(long_job_pool PRIVATE recorder)
target_link_options(long_job_pool PRIVATE LINKER:--exclude-libs=ALL,--gc-sections)
add_executable(long_job long_job.cc)
target_link_libraries(long_job PRIVATE long_job_pool)
target_compile_options(long_job PRIVATE -fno-optimize-sibling-calls)

add_executable(leaking_job leaking_job.c)
target_include_directories(leaking_job SYSTEM PRIVATE ${WHYOOM_CUDA_HEADERS}/13/include)
target_link_libraries(leaking_job PRIVATE sim_cudart_static)
target_compile_options(leaking_job PRIVATE -g)

# The recorder again, under ThreadSanitizer. tests/end_to_end/test_long_run.py runs these.
get_target_property(recorder_sources recorder SOURCES)
add_library(recorder_tsan STATIC ${recorder_sources} ${PROJECT_SOURCE_DIR}/trace_format/journal.cc)
target_compile_definitions(recorder_tsan PRIVATE $<TARGET_PROPERTY:recorder,COMPILE_DEFINITIONS>)
target_include_directories(recorder_tsan SYSTEM PUBLIC $<TARGET_PROPERTY:recorder,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(recorder_tsan PUBLIC $<TARGET_PROPERTY:recorder,INTERFACE_LINK_LIBRARIES> trace_format)
target_compile_options(recorder_tsan PUBLIC -Og -fsanitize=thread -Wno-tsan)
target_link_options(recorder_tsan PUBLIC -fsanitize=thread)
add_executable(long_job_tsan long_job.cc long_job_pool.cc)
target_link_libraries(long_job_tsan PRIVATE recorder_tsan)
add_executable(journal_tests_tsan journal_test.cc writer_fixture.cc)
target_link_libraries(journal_tests_tsan PRIVATE recorder_tsan offline_fixture GTest::gtest_main)
set_target_properties(recorder_tsan long_job_tsan journal_tests_tsan PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
