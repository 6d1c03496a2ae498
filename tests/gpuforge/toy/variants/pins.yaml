cuda_compiler_version:
  - "None"
cuda_archs:
  - "None"
