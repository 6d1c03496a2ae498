cmake_minimum_required(VERSION 3.25)

if(NOT MOEFERRY_VERSION)
  file(STRINGS ../recipe/recipe.yaml line REGEX "^  version: \"[0-9]" LIMIT_COUNT 1)
  string(REGEX MATCH "[0-9][^\"]*" MOEFERRY_VERSION "${line}")
endif()
set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, Debug, RelWithDebInfo or MinSizeRel")
# CMake takes only the numbers of a version such as 0.2.0rc1.
string(REGEX MATCH "^[0-9]+(\\.[0-9]+)*" release "${MOEFERRY_VERSION}")
project(moeferry VERSION ${release} LANGUAGES CXX)

# Each part builds alone, from include/ and its own folders.
option(MOEFERRY_CORE "Build libmoeferry, with the CPU back end" ON)
option(MOEFERRY_CUDA "Build the CUDA plugin" OFF)
option(MOEFERRY_ROCM "Build the ROCm plugin" OFF)
option(MOEFERRY_TORCH "Build the torch extension" OFF)
option(MOEFERRY_RPC "Build the gRPC store and moeferry-master" OFF)
option(MOEFERRY_RDMA "Build the RDMA transport" OFF)
option(MOEFERRY_MPI "Build the MPI transport" OFF)

set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries go; plugins go in moeferry/ below it")
include(GNUInstallDirs)

foreach(language CXX CUDA HIP)
  set(CMAKE_${language}_STANDARD 17)
  set(CMAKE_${language}_STANDARD_REQUIRED ON)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_definitions(MOEFERRY_VERSION="${MOEFERRY_VERSION}")
add_compile_options("$<$<COMPILE_LANGUAGE:CXX,HIP>:-Wall;-Wextra>")
include_directories(include)

# lib/moeferry/libmoeferry_<name>.so, which exports moeferry_plugin_entry and does not link libmoeferry.
function(moeferry_add_plugin name)
  add_library(moeferry_${name} MODULE ${ARGN})
  file(CONFIGURE OUTPUT ${name}.map CONTENT "{ global: moeferry_plugin_entry; local: *; };\n")
  target_link_options(
    moeferry_${name} PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/${name}.map" LINKER:--no-undefined)
  set_target_properties(
    moeferry_${name} PROPERTIES INSTALL_RPATH "$ORIGIN/.." LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/moeferry)
  install(TARGETS moeferry_${name} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/moeferry)
endfunction()

if(MOEFERRY_CORE)
  add_subdirectory(cpu)
  add_subdirectory(core)
  add_subdirectory(group)
endif()
if(MOEFERRY_CUDA OR MOEFERRY_ROCM)
  add_subdirectory(gpu)
endif()
foreach(part torch rpc rdma mpi)
  string(TOUPPER MOEFERRY_${part} option)
  if(${option})
    add_subdirectory(${part})
  endif()
endforeach()
