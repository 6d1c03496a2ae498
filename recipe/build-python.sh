#!/bin/bash
# Builds the Python package against the libmoeferry in the host environment.
set -euo pipefail
source "$RECIPE_DIR/ccache.sh"

export MOEFERRY_VERSION=$PKG_VERSION CMAKE_GENERATOR=Ninja CMAKE_BUILD_PARALLEL_LEVEL=$CPU_COUNT
"$PYTHON" -m pip install . --verbose --no-deps --no-build-isolation \
  -C build-dir=build -C 'cmake.define.CMAKE_INSTALL_RPATH=$ORIGIN/../../..'
