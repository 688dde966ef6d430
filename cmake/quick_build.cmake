# For a build that only runs tests once. Give this file as CMAKE_PROJECT_whyoom_INCLUDE, with the build type None.
# Only code that walks the stack or stands in for other code is optimised, and the heaviest headers are compiled once.
function(make_quick_to_build)
  foreach(target interpose native_stack_tests)
    target_compile_options(${target} PRIVATE -O1)
  endforeach()
  set(stack_sources ${PROJECT_SOURCE_DIR}/recorder/stacks/native_memo.cc ${PROJECT_SOURCE_DIR}/recorder/session/thread.cc)
  set_source_files_properties(${stack_sources} TARGET_DIRECTORY recorder
    PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
  set_source_files_properties(${PROJECT_BINARY_DIR}/tests/sim/driver_exports.cc TARGET_DIRECTORY sim_cuda
    PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

  set(standard <algorithm> <filesystem> <functional> <map> <mutex> <set> <unordered_map>)
  set(job ${standard} <tsl/robin_map.h> <protozero/pbf_reader.hpp> <protozero/pbf_writer.hpp>)
  set(offline ${job} <fmt/format.h> [["trace_format/reader.h"]])
  target_precompile_headers(sim_cuda PRIVATE ${standard})
  foreach(target recorder interpose)
    target_precompile_headers(${target} PRIVATE ${job})
  endforeach()
  foreach(target importers analyzer viewer)
    target_precompile_headers(${target} PRIVATE ${offline})
  endforeach()
  target_precompile_headers(offline_tests PRIVATE ${offline} <gmock/gmock.h>)
endfunction()
cmake_language(DEFER CALL make_quick_to_build)
