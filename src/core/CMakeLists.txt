include(CMakePackageConfigHelpers)

add_library(moeferry SHARED argument.cpp elf.cpp error.cpp hip_runtime.cpp loader.cpp ops.cpp plugin_file.cpp)
add_library(moeferry::moeferry ALIAS moeferry)
target_include_directories(
  moeferry
  PRIVATE ${PROJECT_SOURCE_DIR}
  INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(moeferry PRIVATE moeferry_cpu ${CMAKE_DL_LIBS})
target_compile_definitions(moeferry PRIVATE MOEFERRY_IN_WHEEL=$<BOOL:${SKBUILD}>)
# Hidden visibility alone still exports the standard library's template instances.
target_link_options(moeferry PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(moeferry PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# The soname changes only when the C ABI breaks, so programs linked against earlier releases still load.
# A wheel cannot hold the links that versioned names need.
if(NOT SKBUILD)
  set_target_properties(moeferry PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0.1)
endif()
write_basic_package_version_file(moeferry-config-version.cmake COMPATIBILITY SameMajorVersion)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/moeferry)
install(TARGETS moeferry EXPORT moeferry-targets)
install(DIRECTORY ../include/moeferry TYPE INCLUDE)
install(EXPORT moeferry-targets NAMESPACE moeferry:: DESTINATION ${config_dir})
install(FILES ../cmake/moeferry-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/moeferry-config-version.cmake
        DESTINATION ${config_dir})
