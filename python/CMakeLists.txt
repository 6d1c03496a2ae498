cmake_minimum_required(VERSION 3.26)
project(moeferry_python LANGUAGES C)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)
find_package(moeferry ${SKBUILD_PROJECT_VERSION} CONFIG REQUIRED)

add_custom_command(
  OUTPUT _native.c
  COMMAND Python::Interpreter -m cython -3 moeferry/_native.pyx -o ${PROJECT_BINARY_DIR}/_native.c
  DEPENDS moeferry/_native.pyx moeferry/_native_group.pxi moeferry/_c_api.pxd moeferry/_dlpack.pxd
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  VERBATIM)

python_add_library(_native MODULE USE_SABI 3.11 WITH_SOABI ${PROJECT_BINARY_DIR}/_native.c)
target_link_libraries(_native PRIVATE moeferry::moeferry ${CMAKE_DL_LIBS})
set_target_properties(_native PROPERTIES C_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS _native LIBRARY DESTINATION moeferry)
