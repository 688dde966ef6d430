# A target's sources are the files in its folder and below, less those named for another processor.
function(folder_sources result)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc *.S)
  set(other_processors x86_64 aarch64)
  list(REMOVE_ITEM other_processors ${CMAKE_SYSTEM_PROCESSOR})
  list(JOIN other_processors "|" pattern)
  list(FILTER sources EXCLUDE REGEX "_(${pattern})\\.(cc|S)$")
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# Most of a file's compile time goes to the same few headers, so each folder is compiled as one unit. Names in
# anonymous namespaces must therefore be unique within a folder. -DWHYOOM_UNITY=OFF suits work on a single file.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${WHYOOM_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  get_target_property(base ${target} SOURCE_DIR)
  list(FILTER sources EXCLUDE REGEX "_exports\\.cc$|\\.S$")
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${base})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
