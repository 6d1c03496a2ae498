# gpuforge's stand-in for the file of this name in hip-devel. The targets are the real runtime's.
include("${CMAKE_CURRENT_LIST_DIR}/hip-targets.cmake")
get_filename_component(HIP_PACKAGE_PREFIX_DIR "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

set(HIP_PLATFORM amd)
set(HIP_COMPILER clang)
set(HIP_RUNTIME rocclr)
foreach(spelling hip HIP)
  set(${spelling}_VERSION "${${CMAKE_FIND_PACKAGE_NAME}_VERSION}")
  set(${spelling}_INCLUDE_DIR "${HIP_PACKAGE_PREFIX_DIR}/include")
  set(${spelling}_INCLUDE_DIRS "${HIP_PACKAGE_PREFIX_DIR}/include")
  set(${spelling}_LIB_INSTALL_DIR "${HIP_PACKAGE_PREFIX_DIR}/lib")
  set(${spelling}_BIN_INSTALL_DIR "${HIP_PACKAGE_PREFIX_DIR}/bin")
  set(${spelling}_HIPCC_EXECUTABLE "${HIP_PACKAGE_PREFIX_DIR}/bin/hipcc")
  set(${spelling}_HIPCONFIG_EXECUTABLE "${HIP_PACKAGE_PREFIX_DIR}/bin/hipconfig")
  set(${spelling}_LIBRARIES hip::host hip::device)
endforeach()

list(TRANSFORM GPU_TARGETS PREPEND "--offload-arch=" OUTPUT_VARIABLE hip_architecture_flags)
set_property(TARGET hip::host PROPERTY INTERFACE_COMPILE_DEFINITIONS __HIP_PLATFORM_AMD__=1)
set_property(TARGET hip::device PROPERTY INTERFACE_COMPILE_OPTIONS
  "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-x hip;${hip_architecture_flags}>")
set_property(TARGET hip::device PROPERTY INTERFACE_LINK_OPTIONS "$<$<LINK_LANGUAGE:CXX>:--hip-link>")
