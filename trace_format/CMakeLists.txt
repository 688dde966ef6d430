include(${PROJECT_SOURCE_DIR}/cmake/wire_numbers.cmake)
set(generated ${PROJECT_BINARY_DIR}/generated)
write_wire_numbers(${CMAKE_CURRENT_SOURCE_DIR}/trace.proto ${generated}/trace_format/wire.h)

add_custom_command(
  OUTPUT ${generated}/trace_format/trace.pb.cc ${generated}/trace_format/trace.pb.h
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated} trace_format/trace.proto
  DEPENDS trace.proto)

# The job links only the objects that it uses, so the reader and libprotobuf stay out of it.
folder_sources(sources)
add_library(trace_format STATIC ${sources} ${generated}/trace_format/trace.pb.cc)
target_include_directories(trace_format SYSTEM PUBLIC ${generated})
target_link_libraries(trace_format PUBLIC ${ZSTD_ARCHIVE})
