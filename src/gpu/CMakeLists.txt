# Both plugins are plugin.cu, one translation unit, compiled as `language`.
function(add_plugin name language built_with architectures)
  set(target moeferry_${name})
  # A source file has one language in a folder, so each plugin includes it from a file of its own.
  string(TOLOWER ${language} extension)
  string(REPLACE cuda cu extension ${extension})
  file(CONFIGURE OUTPUT ${name}.${extension} CONTENT "#include \"plugin.cu\"\n")
  add_library(${target} MODULE ${CMAKE_CURRENT_BINARY_DIR}/${name}.${extension})
  list(JOIN architectures " " architectures)
  target_include_directories(${target} PRIVATE .)
  target_compile_definitions(
    ${target} PRIVATE MOEFERRY_BUILT_WITH="${built_with}" MOEFERRY_ARCHITECTURES="${architectures}")
  target_link_options(
    ${target} PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:--no-undefined)
  set_target_properties(
    ${target} PROPERTIES INSTALL_RPATH "$ORIGIN/.." LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/moeferry)
  install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/moeferry)
endfunction()

if(MOEFERRY_CUDA)
  enable_language(CUDA)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  # The plugin reports its code under nvcc's names: sm_90 for machine code, compute_90 for PTX.
  set(code "")
  foreach(arch IN LISTS CMAKE_CUDA_ARCHITECTURES)
    if(NOT arch MATCHES "^([0-9]+[af]?)(-real|-virtual)?$")
      message(FATAL_ERROR "CMAKE_CUDA_ARCHITECTURES has '${arch}'. List them by number, as in 80-real;90.")
    endif()
    if(NOT "${CMAKE_MATCH_2}" STREQUAL "-virtual")
      list(APPEND code sm_${CMAKE_MATCH_1})
    endif()
    if(NOT "${CMAKE_MATCH_2}" STREQUAL "-real")
      list(APPEND code compute_${CMAKE_MATCH_1})
    endif()
  endforeach()
  add_plugin(cuda CUDA "CUDA ${CMAKE_CUDA_COMPILER_VERSION}" "${code}")
  target_compile_options(moeferry_cuda PRIVATE -Wno-deprecated-gpu-targets -Xfatbin=-compress-all)
endif()

if(MOEFERRY_ROCM)
  if(NOT MOEFERRY_ROCM_VERSION)
    message(FATAL_ERROR "Say which ROCm runtime the plugin is for, as in -DMOEFERRY_ROCM_VERSION=6.3.")
  endif()
  enable_language(HIP)
  add_plugin(
    rocm HIP "ROCm ${MOEFERRY_ROCM_VERSION} (clang ${CMAKE_HIP_COMPILER_VERSION})" "${CMAKE_HIP_ARCHITECTURES}")
endif()
