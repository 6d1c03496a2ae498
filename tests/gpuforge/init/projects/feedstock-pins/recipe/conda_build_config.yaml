cuda_compiler_version:
  - "11.8"
