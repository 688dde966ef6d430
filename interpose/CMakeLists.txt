add_library(interpose SHARED
  dlsym_${CMAKE_SYSTEM_PROCESSOR}.S loader_hooks.cc profiler_hooks.cc patch.cc
  cuda/array_size.cc cuda/blocks.cc cuda/call_table.cc cuda/call.cc cuda/ways_in.cc
  frameworks/pytorch/autograd.cc frameworks/pytorch/device_pool.cc frameworks/pytorch/install.cc
  frameworks/pytorch/pinned_pool.cc frameworks/pytorch/request.cc frameworks/pytorch/settings.cc
  frameworks/pytorch/shapes.cc)
target_link_libraries(interpose PRIVATE cupti recorder)

# The job may need a newer libstdc++ than this machine's, and its exceptions must unwind with its own libgcc.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(interpose PRIVATE -static-libstdc++ -shared-libgcc
  LINKER:--version-script=${exports},--exclude-libs=ALL,--gc-sections,-Bsymbolic,-z,now,-z,nodelete,-z,defs)
set_target_properties(interpose PROPERTIES
  OUTPUT_NAME whyoom LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib LINK_DEPENDS ${exports})
install(TARGETS interpose LIBRARY DESTINATION lib)
