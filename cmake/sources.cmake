# A target's sources are the files in its folder and below, less those named for another processor.
function(folder_sources result)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc *.S)
  set(other_processors x86_64 aarch64)
  list(REMOVE_ITEM other_processors ${CMAKE_SYSTEM_PROCESSOR})
  list(JOIN other_processors "|" pattern)
  list(FILTER sources EXCLUDE REGEX "_(${pattern})\\.(cc|S)$")
  set(${result} ${sources} PARENT_SCOPE)
endfunction()
