folder_sources(sources)
add_library(interpose SHARED ${sources})
target_link_libraries(interpose PRIVATE cupti recorder)

# The job may need a newer libstdc++ than this machine's, and its exceptions must unwind with its own libgcc.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(interpose PRIVATE -static-libstdc++ -shared-libgcc
  LINKER:--version-script=${exports},--exclude-libs=ALL,--gc-sections,-Bsymbolic,-z,now,-z,nodelete,-z,defs)
set_target_properties(interpose PROPERTIES
  OUTPUT_NAME whyoom LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib LINK_DEPENDS ${exports})
