find_package(ZLIB REQUIRED)
find_program(ESBUILD esbuild REQUIRED)

# The page's script and style are compiled into the command.
set(web ${CMAKE_CURRENT_SOURCE_DIR}/web)
set(bundle ${CMAKE_CURRENT_BINARY_DIR}/bundle)
file(GLOB_RECURSE web_sources CONFIGURE_DEPENDS ${web}/*.ts ${web}/*.css)
add_custom_command(
  OUTPUT ${bundle}/assets.cc
  BYPRODUCTS ${bundle}/main.js ${bundle}/style.css
  COMMAND ${ESBUILD} ${web}/main.ts ${web}/style.css --bundle --minify --target=es2022 --outdir=${bundle}
          --log-level=warning
  COMMAND ${CMAKE_COMMAND} -DBUNDLE=${bundle} -P ${CMAKE_CURRENT_SOURCE_DIR}/html/embed.cmake
  DEPENDS ${web_sources} html/embed.cmake
  VERBATIM)

folder_sources(sources)
add_library(viewer STATIC ${sources} ${bundle}/assets.cc)
target_link_libraries(viewer PUBLIC analyzer nlohmann_json::nlohmann_json PRIVATE ZLIB::ZLIB resolv)
