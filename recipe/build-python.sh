#!/bin/bash
# Builds the Python package against the libmoeferry in the host environment.
set -euo pipefail
source "$RECIPE_DIR/ccache.sh"
source "$RECIPE_DIR/pip-install.sh"

export MOEFERRY_VERSION=$PKG_VERSION CMAKE_GENERATOR=Ninja CMAKE_BUILD_PARALLEL_LEVEL=$CPU_COUNT
export MOEFERRY_SYSTEM_LIBRARY=ON MOEFERRY_BACKEND=cpu MOEFERRY_{TORCH,RPC,RDMA,MPI}=OFF
pip_install moeferry -C build-dir=build -C 'cmake.define.CMAKE_INSTALL_RPATH=$ORIGIN/../../..'
