#!/bin/bash
# Gives compiler.sh the variables of a conda build. A user's command must not see those: make would install
# into $PREFIX.
here=${0%/*}
BUILD_PREFIX=${here%/*}/build PREFIX=${here%/*}/host SRC_DIR=$PWD ONLY_THESE_GPUS=yes
HOST=$HOSTTYPE-conda-linux-gnu
CONDA_BUILD_SYSROOT=$BUILD_PREFIX/$HOST/sysroot
EXTRA_FLAGS=${GPUFORGE_FLAGS:-} # those that `install` has found a build to need
unset SP_DIR Torch_DIR NVCC_TAKES_A_SEED

# The GPUs are not known, so GPU code would be compiled for the wrong ones.
if [[ -n ${GPUFORGE_OBSTACLE:-} && $1 != host && " ${*:3} " =~ \.(cu|hip)\ |-x\ ?(cu|hip)\  ]]; then
  echo "error: $GPUFORGE_OBSTACLE" >&2
  exit 2
fi
source "$here/wrapper.sh"
