add_library(recorder STATIC
  definitions.cc devices.cc driver.cc driver_caches.cc files.cc journal_ring.cc loader.cc nvml.cc process.cc
  refusal.cc session.cc spill.cc thread.cc trace_writer.cc
  stacks/frame_rule_${CMAKE_SYSTEM_PROCESSOR}.cc stacks/modules.cc stacks/native_memo.cc stacks/python_memo.cc
  stacks/python_runtime.cc)
target_compile_definitions(recorder PRIVATE WHYOOM_VERSION="${PROJECT_VERSION}")
target_include_directories(recorder SYSTEM PUBLIC ${WHYOOM_CUDA_INCLUDE})
target_link_libraries(recorder PUBLIC trace_format Threads::Threads ${CMAKE_DL_LIBS})
