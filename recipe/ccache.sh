# Sourced by the build scripts: compile through ccache when the caller names a cache.
if [[ -n ${CCACHE_DIR:-} ]]; then
  export CMAKE_{C,CXX,HIP}_COMPILER_LAUNCHER=ccache
  # `nvcc -E` shows ccache only one architecture's code. gpuforge gives it a command that shows all of it.
  [[ -z ${CCACHE_PREFIX_CPP:-} ]] || export CMAKE_CUDA_COMPILER_LAUNCHER=ccache
  # Each build installs its compilers anew, so their file times say nothing.
  export CCACHE_COMPILERCHECK=content
  # Headers are hard links, whose ctime changes when another build installs them. ccache would compile again.
  export CCACHE_SLOPPINESS=include_file_ctime
  # The direct mode would miss a header that newly hides another.
  export CCACHE_NODIRECT=1
fi
