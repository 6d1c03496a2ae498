# The only target that links torch. It uses the stable ABI alone, so one build serves torch 2.10 and later.
# Any torch will do to build it, a CPU one included. Torch's own CMake config would look for a GPU toolkit.
find_path(TORCH_INCLUDE_DIR torch/csrc/stable/library.h REQUIRED)
find_library(TORCH_CPU_LIBRARY torch_cpu REQUIRED)
if(NOT TARGET moeferry::moeferry)
  find_package(moeferry ${PROJECT_VERSION} CONFIG REQUIRED)
endif()

add_library(moeferry_torch MODULE ops.cpp tensor.cpp)
target_compile_definitions(moeferry_torch PRIVATE TORCH_TARGET_VERSION=0x020a000000000000)
target_include_directories(moeferry_torch SYSTEM PRIVATE ${TORCH_INCLUDE_DIR})
target_link_libraries(moeferry_torch PRIVATE moeferry::moeferry ${TORCH_CPU_LIBRARY} ${CMAKE_DL_LIBS})
target_link_options(moeferry_torch PRIVATE LINKER:--no-undefined)
set_target_properties(
  moeferry_torch PROPERTIES INSTALL_RPATH "$ORIGIN/.." INSTALL_RPATH_USE_LINK_PATH OFF
                            LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/moeferry)
install(TARGETS moeferry_torch LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/moeferry)
