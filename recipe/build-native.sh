#!/bin/bash
# Builds one PART of the CMake project in src/, and installs it.
set -euo pipefail
source "$RECIPE_DIR/ccache.sh"

options=(-DMOEFERRY_VERSION="$PKG_VERSION" -DMOEFERRY_CORE=OFF -DMOEFERRY_"$PART"=ON)
case $PART in
  CUDA)
    options+=(-DCMAKE_CUDA_ARCHITECTURES="$ARCHS")
    ;;
  ROCM)
    options+=(-DCMAKE_HIP_ARCHITECTURES="$ARCHS" -DCMAKE_HIP_PLATFORM=amd -DMOEFERRY_ROCM_VERSION="$ROCM_VERSION")
    if [[ -z ${HIPCXX:-} ]]; then
      # Plain clang: the kernels need neither HIP's headers nor its device libraries, so only the runtime is
      # installed. Without the -L, CMake's probe fails quietly and takes the compiler for NVIDIA's.
      options+=(
        -DCMAKE_HIP_COMPILER="$BUILD_PREFIX/bin/clang++"
        -DCMAKE_HIP_COMPILER_ROCM_ROOT="$PREFIX"
        -DCMAKE_HIP_FLAGS="-nogpuinc -nogpulib -mcode-object-version=5 --sysroot=$CONDA_BUILD_SYSROOT -L$PREFIX/lib"
      )
    fi
    ;;
  XPU)
    # icpx takes its C++ library and its sysroot from conda's gcc, and does not know all of gcc's flags.
    export CXX=icpx CXXFLAGS="--gcc-toolchain=$BUILD_PREFIX --target=$HOST --sysroot=$CONDA_BUILD_SYSROOT"
    options+=(-DMOEFERRY_XPU_TARGETS="$ARCHS")
    ;;
  JAX)
    options+=(-DXLA_INCLUDE_DIR="$SP_DIR/jaxlib/include")
    ;;
  TORCH)
    # Torch's headers put __FILE__ in their messages. With the prefix in it, each install would patch the file.
    export CXXFLAGS="$CXXFLAGS -fmacro-prefix-map=$PREFIX/include/="
    ;;
esac

# CMAKE_ARGS is a list of words from the compilers' activation scripts.
cmake -S . -B build -G Ninja $CMAKE_ARGS -DCMAKE_BUILD_TYPE=Release "${options[@]}"
cmake --build build --parallel "$CPU_COUNT"
cmake --install build --strip
