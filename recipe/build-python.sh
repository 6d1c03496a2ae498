#!/bin/bash
# Builds the Python package against the libmoeferry in the host environment.
set -euo pipefail
source "$RECIPE_DIR/ccache.sh"
source "$RECIPE_DIR/pip-install.sh"

export MOEFERRY_VERSION=$PKG_VERSION CMAKE_GENERATOR=Ninja CMAKE_BUILD_PARALLEL_LEVEL=$CPU_COUNT
export MOEFERRY_SYSTEM_LIBRARY=ON MOEFERRY_BACKEND=cpu MOEFERRY_{TORCH,RPC,RDMA,MPI}=OFF
options=(-C build-dir=build -C 'cmake.define.CMAKE_INSTALL_RPATH=$ORIGIN/../../..')
if [[ $build_platform != "$target_platform" ]]; then
  PYTHON=$BUILD_PREFIX/bin/python
  export _PYTHON_HOST_PLATFORM=$target_platform
  options+=(--prefix "$PREFIX" -C "cmake.define.Python_INCLUDE_DIR=$PREFIX/include/python$PY_VER")
fi
pip_install moeferry "${options[@]}"
