find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(offline)
if(NOT WHYOOM_SANITIZE)
  add_subdirectory(sim)
  add_subdirectory(programs)
  add_subdirectory(recorder)
endif()
