# CMake has no language for SYCL: the C++ compiler must be Intel's icpx.
set(MOEFERRY_XPU_TARGETS spir64 CACHE STRING "The values of -fsycl-targets")
list(JOIN MOEFERRY_XPU_TARGETS "," targets)
list(JOIN MOEFERRY_XPU_TARGETS " " architectures)

moeferry_add_plugin(xpu plugin.cpp)
# By default icpx reorders and fuses arithmetic, which would round otherwise than the other back ends do.
target_compile_options(moeferry_xpu PRIVATE -fsycl -fsycl-targets=${targets} -fp-model=precise -ffp-contract=off)
target_link_options(moeferry_xpu PRIVATE -fsycl -fsycl-targets=${targets})
target_compile_definitions(
  moeferry_xpu PRIVATE MOEFERRY_BUILT_WITH="oneAPI ${CMAKE_CXX_COMPILER_VERSION}" MOEFERRY_ARCHITECTURES="${architectures}")
