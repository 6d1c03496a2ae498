# Sourced by the build scripts: compile through ccache when the caller names a cache.
if [[ -n ${CCACHE_DIR:-} ]]; then
  export CMAKE_{C,CXX,CUDA,HIP}_COMPILER_LAUNCHER=ccache
  # Each build installs its compilers anew, so their file times say nothing.
  export CCACHE_COMPILERCHECK=content
  # Headers are hard links, whose ctime changes when another build installs them. ccache would compile again.
  export CCACHE_SLOPPINESS=include_file_ctime
  # The compiler's own list of headers spares a run of the preprocessor for each unit that is not cached.
  export CCACHE_DEPEND=1
fi
