cmake_minimum_required(VERSION 3.26)
project(moeferry_python LANGUAGES C)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)

if(MOEFERRY_SYSTEM_LIBRARY)
  find_package(moeferry ${SKBUILD_PROJECT_VERSION} CONFIG REQUIRED)
else()
  # All of it goes inside the Python package. _build/ has chosen the options.
  set(CMAKE_INSTALL_LIBDIR moeferry/lib)
  set(CMAKE_INSTALL_INCLUDEDIR moeferry/include)
  set(CMAKE_INSTALL_BINDIR ${SKBUILD_SCRIPTS_DIR})
  set(CMAKE_INSTALL_RPATH $ORIGIN/lib)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
  add_subdirectory(native)

  file(WRITE ${PROJECT_BINARY_DIR}/source_build.json "${MOEFERRY_SOURCE_BUILD}")
  install(FILES ${PROJECT_BINARY_DIR}/source_build.json DESTINATION moeferry)
  # The same files as moeferry-src.
  install(DIRECTORY native/gpu native/include DESTINATION moeferry/_sources
          FILES_MATCHING REGEX "\\.cuh?$|/(moeferry|plugin)\\.h$")
endif()

add_custom_command(
  OUTPUT _native.c
  COMMAND Python::Interpreter -m cython -3 moeferry/_native.pyx -o ${PROJECT_BINARY_DIR}/_native.c
  DEPENDS moeferry/_native.pyx moeferry/_native_group.pxi moeferry/_native_tensors.pxi
          moeferry/_c_api.pxd moeferry/_dlpack.pxd
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  VERBATIM)

python_add_library(_native MODULE USE_SABI 3.11 WITH_SOABI ${PROJECT_BINARY_DIR}/_native.c)
target_link_libraries(_native PRIVATE moeferry::moeferry ${CMAKE_DL_LIBS})
set_target_properties(_native PROPERTIES C_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS _native LIBRARY DESTINATION moeferry)
