find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(moeferry_cpu STATIC backend.cpp isa.cpp)
target_link_libraries(moeferry_cpu PRIVATE OpenMP::OpenMP_CXX)
target_compile_definitions(
  moeferry_cpu PRIVATE MOEFERRY_BUILT_WITH="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}, OpenMP")

# Compiles kernels.cpp for one instruction set, with the flags that follow its name.
function(add_kernels isa)
  add_library(moeferry_${isa} OBJECT kernels.cpp)
  target_compile_definitions(moeferry_${isa} PRIVATE MOEFERRY_ISA=${isa})
  # A fused multiply-add rounds differently, and not every instruction set has one.
  target_compile_options(moeferry_${isa} PRIVATE -O3 -ffp-contract=off ${ARGN})
  target_sources(moeferry_cpu PRIVATE $<TARGET_OBJECTS:moeferry_${isa}>)
endfunction()

add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 -mavx2 -mf16c -mtune=haswell)
  add_kernels(avx512 -mavx512f -mf16c -mtune=skylake-avx512)
endif()
