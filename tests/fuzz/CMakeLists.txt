# scripts/fuzz links each target with libFuzzer. Other builds only know the sources, so that they are linted.
file(GLOB fuzzers CONFIGURE_DEPENDS *_fuzzer.cc)
foreach(source ${fuzzers})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE viewer)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
