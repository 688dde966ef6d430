add_library(cupti STATIC subscriber.cc)
target_link_libraries(cupti PUBLIC recorder)
