# Stand-ins for NVIDIA's libraries; see docs/simulator.md.

find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/sim)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/sim)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/sim)
set(CMAKE_C_VISIBILITY_PRESET default)
set(CMAKE_CXX_VISIBILITY_PRESET default)
# scripts/sim looks for the stamp.
add_custom_target(sim ALL COMMAND ${CMAKE_COMMAND} -E touch ${CMAKE_BINARY_DIR}/sim/.built)

function(sim_use_headers target cuda)
  target_include_directories(${target} SYSTEM PUBLIC ${WHYOOM_CUDA_HEADERS}/${cuda}/include)
endfunction()

# sim_library(TARGET FILE VERSION EXPORTS SOURCE...) exports the patterns in EXPORTS under the symbol version VERSION.
# As in NVIDIA's libraries, no call from inside can be interposed.
function(sim_library target file version exports)
  add_library(${target} SHARED ${ARGN})
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "${version} { global: ${exports}; local: *; };\n")
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${file} SUFFIX "" LINK_DEPENDS ${script})
  target_link_options(${target} PRIVATE LINKER:--version-script=${script},-Bsymbolic,-z,defs,-z,nodelete,--as-needed)
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  add_dependencies(sim ${target})
endfunction()

# sim_generate(LIBRARY CUDA FILE) writes that library's exports to FILE, and sets `generated` to its path.
function(sim_generate library cuda file)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${file})
  add_custom_command(
    OUTPUT ${output}
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/generate.py ${library} ${CMAKE_C_COMPILER}
            ${WHYOOM_CUDA_HEADERS}/${cuda}/include ${output}
    DEPENDS generate.py)
  set_source_files_properties(${output} PROPERTIES COMPILE_OPTIONS "-O1;-Wno-deprecated-declarations")
  set(generated ${output} PARENT_SCOPE)
endfunction()

add_library(sim_redirect MODULE redirect.c)
target_compile_options(sim_redirect PRIVATE -ffreestanding -fno-stack-protector -fno-sanitize=all)
target_link_options(sim_redirect PRIVATE -nostdlib -fno-sanitize=all LINKER:-z,defs)
add_dependencies(sim sim_redirect)

add_library(sim_machine OBJECT machine.cc)

sim_generate(driver 13 driver_exports.cc)
sim_library(sim_cuda libcuda.so.1 "" "cu*;sim_tracer_slot" ${generated}
  driver/accounting.cc driver/arrays.cc driver/call.cc driver/contexts.cc driver/copies.cc driver/devices.cc
  driver/graphs.cc driver/kernels.cc driver/memory.cc driver/pools.cc driver/sharing.cc driver/streams.cc
  driver/virtual_memory.cc)
sim_use_headers(sim_cuda 13)
target_link_libraries(sim_cuda PRIVATE sim_machine)
add_custom_command(TARGET sim_cuda POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1 ${CMAKE_BINARY_DIR}/sim/libcuda.so)

sim_library(sim_nvml libnvidia-ml.so.1 "" "nvml*" nvml.cc)
sim_use_headers(sim_nvml 13)
target_link_libraries(sim_nvml PRIVATE sim_machine)

set(runtime_sources runtime/devices.cc runtime/kernels.cc runtime/loader.cc runtime/memory.cc runtime/streams.cc)
foreach(suffix 11.0 12 13)
  string(SUBSTRING ${suffix} 0 2 cuda)
  sim_generate(runtime ${cuda} runtime${cuda}_exports.cc)
  sim_library(sim_cudart${cuda} libcudart.so.${suffix} libcudart.so.${suffix} "cuda*;__cuda*" ${generated}
    ${runtime_sources})
  sim_use_headers(sim_cudart${cuda} ${cuda})
  target_compile_options(sim_cudart${cuda} PRIVATE -fno-exceptions)
endforeach()

# One object, as NVIDIA's is: a weak reference would not pull a second one out of the archive.
add_library(sim_cudart_objects OBJECT ${generated} ${runtime_sources})
sim_use_headers(sim_cudart_objects 13)
target_compile_options(sim_cudart_objects PRIVATE -fno-exceptions -fvisibility=hidden)
add_dependencies(sim_cudart_objects sim_cudart13)
add_custom_command(
  OUTPUT cudart_static.o
  COMMAND ${CMAKE_LINKER} -r -o cudart_static.o $<TARGET_OBJECTS:sim_cudart_objects>
  DEPENDS sim_cudart_objects $<TARGET_OBJECTS:sim_cudart_objects>
  COMMAND_EXPAND_LISTS)
add_library(sim_cudart_static STATIC cudart_static.o)
set_target_properties(sim_cudart_static PROPERTIES OUTPUT_NAME cudart_static LINKER_LANGUAGE C)
sim_use_headers(sim_cudart_static 13)
add_dependencies(sim sim_cudart_static)

# Both versions come from CUDA 13's headers, whose structs extend those of 12.
sim_generate(cupti 13 cupti_exports.cc)
add_library(sim_cupti_objects OBJECT ${generated} cupti/activity.cc cupti/callbacks.cc)
sim_use_headers(sim_cupti_objects 13)

sim_generate(cublas 13 cublas_routines.inc)
add_library(sim_cublas_objects OBJECT cublas.cc ${generated})
sim_use_headers(sim_cublas_objects 13)
target_include_directories(sim_cublas_objects SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_library(sim_cublas_lt_objects OBJECT cublas_lt.cc)
sim_use_headers(sim_cublas_lt_objects 13)

foreach(cuda 12 13)
  sim_library(sim_cupti${cuda} libcupti.so.${cuda} libcupti.so.${cuda} "cupti*" cupti/version.cc)
  target_link_libraries(sim_cupti${cuda} PRIVATE sim_cupti_objects)
  target_compile_definitions(sim_cupti${cuda} PRIVATE SIM_CUDA_MAJOR=${cuda})
  sim_use_headers(sim_cupti${cuda} 13)

  sim_library(sim_cublas${cuda} libcublas.so.${cuda} libcublas.so.${cuda} "cublas*")
  target_link_libraries(sim_cublas${cuda} PRIVATE sim_cublas_objects sim_cudart_static)

  sim_library(sim_cublas_lt${cuda} libcublasLt.so.${cuda} libcublasLt.so.${cuda} "cublas*")
  target_link_libraries(sim_cublas_lt${cuda} PRIVATE sim_cublas_lt_objects sim_cudart_static)
endforeach()

sim_library(sim_cudnn libcudnn.so.9 libcudnn.so.9 "cudnn*" cudnn.cc)
target_link_libraries(sim_cudnn PRIVATE sim_cudart_static)
sim_library(sim_unused libsim_unused.so "" "cu*" unused.cc)

foreach(part members methods)
  add_executable(strange_bfc_${part} strange_bfc.cc)
  target_link_libraries(strange_bfc_${part} PRIVATE sim_cudart_static)
  target_link_options(strange_bfc_${part} PRIVATE -s)
  add_dependencies(sim strange_bfc_${part})
endforeach()
target_compile_definitions(strange_bfc_methods PRIVATE EXTRA_METHOD)

# The linter needs each source once.
set_target_properties(sim_cudart11 sim_cudart12 sim_cudart_objects sim_cupti12 strange_bfc_members
  PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_subdirectory(tests)
