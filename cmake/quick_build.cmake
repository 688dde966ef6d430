# For a build that only runs tests once: the offline code is not optimised, and its heaviest headers are compiled once.
# Give this file as CMAKE_PROJECT_whyoom_INCLUDE.
function(make_quick_to_build)
  set(headers <algorithm> <filesystem> <functional> <map> <set> <fmt/format.h> [["trace_format/reader.h"]]
    [["trace_format/live_table.h"]])
  foreach(target importers analyzer viewer offline_fixture offline_tests)
    target_compile_options(${target} PRIVATE -O0 -g0)
  endforeach()
  foreach(target importers analyzer viewer)
    target_precompile_headers(${target} PRIVATE ${headers})
  endforeach()
  target_precompile_headers(offline_tests PRIVATE ${headers} <gmock/gmock.h>)
endfunction()
cmake_language(DEFER CALL make_quick_to_build)
