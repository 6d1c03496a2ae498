cuda_compiler_version:
  - "12.9"
cuda_archs:
  - "70-real;90"
