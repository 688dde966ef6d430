find_package(GTest REQUIRED)

# sim_test(NAME ARGUMENT...) runs scripts/sim with these arguments.
function(sim_test name)
  add_test(NAME sim.${name} COMMAND ${PROJECT_SOURCE_DIR}/scripts/sim ${ARGN})
  set_tests_properties(sim.${name} PROPERTIES LABELS sim TIMEOUT 60 ENVIRONMENT WHYOOM_BUILD=${CMAKE_BINARY_DIR})
endfunction()

foreach(runtime 11 12 13 _static)
  add_executable(sim_client${runtime} client.c)
  target_link_libraries(sim_client${runtime} PRIVATE sim_cudart${runtime})
  sim_test(cudart${runtime} $<TARGET_FILE:sim_client${runtime}>)
endforeach()
target_compile_definitions(sim_client12 PRIVATE CUDA_API_PER_THREAD_DEFAULT_STREAM)
set_target_properties(sim_client11 sim_client12 sim_client13 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_executable(sim_tests accounting_test.cc interfaces_test.cc)
target_link_libraries(sim_tests PRIVATE sim_cuda sim_cudart13 sim_cupti13 sim_nvml GTest::gtest_main)
target_compile_definitions(sim_tests PRIVATE
  SIM_CLIENT="$<TARGET_FILE:sim_client_static>" SIM_SCRIPT="${PROJECT_SOURCE_DIR}/scripts/sim")
add_dependencies(sim_tests sim sim_client_static)

set(suite $<TARGET_FILE:sim_tests> --gtest_filter=)
set(h100 --memory 85017493504)
sim_test(measured ${h100} ${suite}Measured.*)
sim_test(documented ${h100} ${suite}Documented.*)
sim_test(interfaces ${h100} --ledger ${CMAKE_CURRENT_BINARY_DIR}/ledger.jsonl ${suite}Interfaces.*)
sim_test(small_card --gpus 3 --memory 256M --pinned 16M --pinned-error 999 --lazy-events
  env CUDA_VISIBLE_DEVICES=2,7,0 ${suite}SmallCard.*)
sim_test(integrated --integrated ${suite}Integrated.*)
