# XLA's FFI is headers alone. Handlers that are built on an old jaxlib's run on later ones, until XLA drops that version.
find_path(XLA_INCLUDE_DIR xla/ffi/api/ffi.h REQUIRED)
if(NOT TARGET moeferry::moeferry)
  find_package(moeferry ${PROJECT_VERSION} CONFIG REQUIRED)
endif()

add_library(moeferry_jax MODULE handlers.cpp)
target_include_directories(moeferry_jax SYSTEM PRIVATE ${XLA_INCLUDE_DIR})
target_link_libraries(moeferry_jax PRIVATE moeferry::moeferry ${CMAKE_DL_LIBS})
target_link_options(moeferry_jax PRIVATE LINKER:--no-undefined)
set_target_properties(
  moeferry_jax PROPERTIES INSTALL_RPATH "$ORIGIN/.." INSTALL_RPATH_USE_LINK_PATH OFF
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/moeferry)
install(TARGETS moeferry_jax LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/moeferry)
