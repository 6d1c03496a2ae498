cuda_compiler_version:
  - "13.0"
cuda_archs:
  - "80-real;90"
