cmake_minimum_required(VERSION 3.25)
project(whyoom VERSION 0.1.0 LANGUAGES C CXX ASM)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -g1 -DNDEBUG")
add_compile_options(-Wall -Wextra)
include_directories(${PROJECT_SOURCE_DIR})

set(WHYOOM_CUDA_HEADERS "" CACHE PATH "Folder with 11/include, 12/include and 13/include, as scripts/build makes it")

add_subdirectory(tests/sim)
